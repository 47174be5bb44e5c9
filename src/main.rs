/// The system's allocator keeps much of what a large list has used, and musl's is slow with several threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    levee::main()
}
