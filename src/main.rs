//! The `oplift` command.

/// A large chart takes a hundred megabytes for a few seconds, and the C library would keep them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    oplift::main()
}
