//! The `oplift` command.

fn main() -> std::process::ExitCode {
    oplift::main()
}
