//! Has the linker send some of librdkafka's calls to functions of ours, which bound the memory of a fetch.
//! See `inflate.rs` and `quota.rs` in `src/source/kafka`.

const WRAPPED: &[&str] = &[
    "rd_gz_decompress",
    "rd_kafka_lz4_decompress",
    "rd_kafka_zstd_decompress",
    "rd_kafka_msgset_parse",
    "rd_kafka_op_new_fetch_msg",
    "rd_slice_read_uvarint",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        for name in WRAPPED {
            println!("cargo::rustc-link-arg-bins=-Wl,--wrap={name}");
        }
    }
}
