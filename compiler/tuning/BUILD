load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "tuning",
    deps = [
        "//base",
        "//compiler/ir",
        "//compiler/schedule",
        "//protocol/schema",
    ],
)

kiln_test(
    name = "tuning_test",
    deps = [
        ":tuning",
        "//base",
    ],
)
