# tools/fuzz builds the fuzzer, with clang.
