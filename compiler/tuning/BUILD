load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "tuning",
    visibility = ["//compiler:users"],
    deps = [
        "//compiler/schedule",
        "//protocol:tuning_schema",
    ],
)

kiln_test(
    name = "tuning_test",
    deps = [":tuning"],
)
