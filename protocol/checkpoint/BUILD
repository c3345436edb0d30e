load("//tools:kiln.bzl", "kiln_library", "kiln_test", "runtime_sources")

kiln_library(
    name = "checkpoint",
    deps = ["//base"],
)

runtime_sources()

kiln_test(
    name = "checkpoint_test",
    deps = [
        ":checkpoint",
        "//base",
    ],
)
