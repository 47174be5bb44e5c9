//! Prints the story: headings, and commands with what they really answered.

use std::{io::IsTerminal, path::PathBuf, process::Stdio};

use anyhow::Context;
use levee_sandbox::Sandbox;
use tokio::io::{AsyncBufReadExt, BufReader};

pub fn progress(step: &str) {
    eprintln!("... {step}");
}

pub fn heading(text: &str) {
    match std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        true => println!("\n\x1b[1m{text}\x1b[0m"),
        false => println!("\n## {text}"),
    }
}

pub fn quote(manifest: &str) {
    manifest.lines().for_each(|line| println!("  {line}"));
}

pub fn levee_binary(sandbox: &Sandbox) -> PathBuf {
    sandbox.dir().join("levee")
}

/// Runs a `kubectl` or `levee` command line, prints its output as it comes, and returns whether it
/// succeeded.
pub async fn show(sandbox: &Sandbox, line: &str) -> anyhow::Result<bool> {
    println!("$ {line}");
    let mut words = line.split(' ');
    let mut command = match words.next() {
        Some("levee") => sandbox.command(levee_binary(sandbox)),
        _ => sandbox.command(&sandbox.tools().kubectl),
    };
    let mut child = command.args(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (out, err) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
    tokio::try_join!(relay(out), relay(err))?;
    Ok(child.wait().await?.success())
}

/// Like [`show`], for a command that must succeed.
pub async fn run(sandbox: &Sandbox, line: &str) -> anyhow::Result<()> {
    anyhow::ensure!(show(sandbox, line).await?, "`{line}` failed");
    Ok(())
}

async fn relay(pipe: impl tokio::io::AsyncRead + Unpin) -> std::io::Result<()> {
    let mut lines = BufReader::new(pipe).lines();
    while let Some(line) = lines.next_line().await? {
        println!("  {line}");
    }
    Ok(())
}
