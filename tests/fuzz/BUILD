# Built by every build, so that it stays in step with the code.
cc_library(
    name = "readers",
    srcs = ["readers.cc"],
    deps = [
        "//coordinator",
        "//tools/client",
    ],
    alwayslink = True,
)

# tools/fuzz builds this with Clang.
cc_binary(
    name = "fuzzer",
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":readers"],
)
