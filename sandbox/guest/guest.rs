//! The guest's one program of our own. `make-disk` builds it statically, so it uses no crate. It has
//! threads and starts few processes, since those are slow under emulation.
//!
//! | Command | Where | What it does |
//! |---|---|---|
//! | `agent` | guest | Takes the sandbox's calls |
//! | `relay PATH` or `relay IP:PORT` | host | Carries one of the guest's connections |
//! | `serve PORT` | pod | The application |
//! | `get IP:PORT PATH` | guest | Prints one answer |
//! | `poll IP:PORT` | guest | Prints an answer five times a second |
//! | `census PORT...` | guest | As often, prints the pods that answer on all these ports |

use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{self, Command},
    thread,
    time::{Duration, SystemTime},
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SANDBOX: &str = "10.0.2.101:1";
const IDLE_CONNECTIONS: usize = 4;
/// The network plugin keeps a file here for each pod's address.
const ADDRESSES: &str = "/var/lib/cni/networks/pods";

fn main() -> Result<()> {
    let args = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["agent"] => thread::scope(|scope| {
            (0..IDLE_CONNECTIONS).for_each(|_| _ = scope.spawn(take_calls));
            Ok(())
        }),
        ["relay", to] => relay(to),
        ["serve", port] => serve(port.parse()?),
        ["get", address, path] => Ok(writeln!(io::stdout(), "{}", get(address.parse()?, path)?)?),
        ["poll", address] => {
            let address = address.parse()?;
            repeat(|| Ok(get(address, "/").unwrap_or_else(|error| format!("failed: {error}"))))
        }
        ["census", ref ports @ ..] => {
            let ports: Vec<u16> = ports.iter().map(|port| Ok(port.parse()?)).collect::<Result<_>>()?;
            repeat(|| census(&ports))
        }
        _ => Err("unknown command".into()),
    }
}

/// The first line of a request, once its head is complete.
fn request_line(connection: &TcpStream) -> Result<String> {
    let lines = BufReader::new(connection).lines().map_while(io::Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    Ok(head.into_iter().next().ok_or("no request")?)
}

fn take_calls() {
    let take = || -> Result<()> {
        let connection = TcpStream::connect(SANDBOX)?;
        connection.set_nodelay(true)?;
        let line = request_line(&connection)?;
        thread::spawn(move || answer(connection, &line));
        Ok(())
    };
    loop {
        if take().is_err() {
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn answer(mut caller: TcpStream, line: &str) -> Result<()> {
    if let Some(command) = line.strip_prefix("RUN ") {
        let end = || caller.try_clone().map(OwnedFd::from);
        Command::new("sh").args(["-c", command]).stdin(end()?).stdout(end()?).stderr(end()?).status()?;
        return Ok(());
    }
    let target = TcpStream::connect(line.split(' ').nth(1).ok_or("not a CONNECT")?.parse::<SocketAddr>()?)?;
    target.set_nodelay(true)?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let pour = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pour(&caller, &target));
        pour(&target, &caller);
    });
    Ok(())
}

/// The emulator starts one for each connection, which it passes as standard input.
fn relay(to: &str) -> Result<()> {
    let outside: OwnedFd = match to.parse::<SocketAddr>() {
        Ok(address) => {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            stream.into()
        }
        Err(_) => UnixStream::connect(to)?.into(),
    };
    let (outside, inside) = (File::from(outside), File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let pour =
        |mut from: &File, mut to: &File| -> ! { process::exit(io::copy(&mut from, &mut to).is_err().into()) };
    thread::scope(|scope| {
        scope.spawn(|| pour(&inside, &outside));
        pour(&outside, &inside)
    })
}

/// It answers with the pod's name and a number for this run. `/gate` says no until `/open` was asked for.
fn serve(port: u16) -> Result<()> {
    let name = format!("{}/{}", env::var("HOSTNAME")?, SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    let mut is_open = false;
    for mut connection in TcpListener::bind(("0.0.0.0", port))?.incoming().flatten() {
        connection.set_read_timeout(Some(Duration::from_secs(5)))?;
        let Ok(line) = request_line(&connection) else { continue };
        is_open |= line.starts_with("GET /open ");
        let status = if line.starts_with("GET /gate ") && !is_open { "503 Not yet" } else { "200 OK" };
        let _ = connection.write_all(format!("HTTP/1.0 {status}\r\n\r\n{name}").as_bytes());
    }
    Ok(())
}

fn get(address: SocketAddr, path: &str) -> Result<String> {
    let mut connection = TcpStream::connect_timeout(&address, Duration::from_secs(1))?;
    connection.set_read_timeout(Some(Duration::from_secs(10)))?;
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    connection.read_to_string(&mut response)?;
    Ok(response.strip_prefix("HTTP/1.0 200 OK\r\n\r\n").ok_or("no answer")?.to_owned())
}

fn census(ports: &[u16]) -> Result<String> {
    let pods = fs::read_dir(ADDRESSES)?.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
    let ask = |ip: IpAddr| -> Option<String> {
        ports.iter().map(|port| get((ip, *port).into(), "/").ok()).collect::<Option<Vec<_>>>()?.pop()
    };
    // All at once, or a slow answer would spread one count over several states.
    let mut answers: Vec<String> = thread::scope(|scope| {
        let asked = Vec::from_iter(pods.map(|ip| scope.spawn(move || ask(ip))));
        asked.into_iter().filter_map(|thread| thread.join().ok()?).collect()
    });
    answers.sort();
    Ok(answers.join(" "))
}

/// Ends when nobody reads any more.
fn repeat(line: impl Fn() -> Result<String>) -> Result<()> {
    loop {
        writeln!(io::stdout(), "{}", line()?)?;
        thread::sleep(Duration::from_millis(200));
    }
}
