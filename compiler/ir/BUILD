load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "ir",
    visibility = [
        "//compiler:users",
        "//fusion:__pkg__",
    ],
    deps = ["//protocol:vocabulary"],
)

identity_sources()

kiln_test(
    name = "ir_test",
    deps = [":ir"],
)
