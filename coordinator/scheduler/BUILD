load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "scheduler",
    deps = [
        "//base:digest",
        "//protocol/schema",
    ],
)

kiln_test(
    name = "scheduler_test",
    deps = [":scheduler"],
)
