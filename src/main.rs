fn main() -> std::process::ExitCode {
    rayquota::main()
}
