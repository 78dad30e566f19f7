//! Has the linker send librdkafka's calls to its decompressors to ours, which bound their memory.
//! See `src/source/kafka/inflate.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!(
            "cargo::rustc-link-arg-bins=-Wl,--wrap=rd_gz_decompress,--wrap=rd_kafka_lz4_decompress,--wrap=rd_kafka_zstd_decompress"
        );
    }
}
