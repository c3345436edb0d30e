load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "schedule",
    deps = [
        "//compiler/ir",
        "//compiler/loop",
        "//protocol/bundle",
    ],
)

identity_sources()

kiln_test(
    name = "schedule_test",
    deps = [
        ":schedule",
        "//base",
        "//compiler/ir",
        "//compiler/loop",
    ],
)
