fn main() -> std::process::ExitCode {
    counterfoil::main()
}
