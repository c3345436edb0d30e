cc_library(
    name = "session",
    srcs = [
        "bundle.cc",
        "cpu.cc",
        "expressions.cc",
        "session.cc",
        "slot.cc",
        "thread_pool.cc",
    ],
    hdrs = [
        "bundle.h",
        "cpu.h",
        "expressions.h",
        "session.h",
        "slot.h",
        "thread_pool.h",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//worker:__pkg__",
    ],
    deps = [
        "//protocol:checksum",
        "//protocol:cpu_features",
        "//protocol:describe",
        "//protocol:mapped_file",
    ],
)

cc_library(
    name = "runtime",
    srcs = ["kiln_runtime.cc"],
    hdrs = ["kiln_runtime.h"],
    visibility = ["//visibility:public"],
    deps = [":session"],
    alwayslink = True,
)

cc_binary(
    name = "libkiln_runtime.so",
    additional_linker_inputs = ["exports.map"],
    linkopts = [
        "-Wl,--version-script=$(location exports.map)",
        # Its host may have loaded an older C++ library already.
        "-l:libstdc++.a",
        "-static-libgcc",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":runtime"],
)

filegroup(
    name = "sources",
    srcs = glob(["*"]),
    visibility = ["//tests/aarch64:__pkg__"],
)
