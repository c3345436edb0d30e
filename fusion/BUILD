load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "fusion",
    visibility = [
        "//tests:__pkg__",
        "//tools:__subpackages__",
        "//worker:__pkg__",
    ],
    deps = [
        "//compiler/ir",
        "//compiler/passes:manager",
    ],
)

identity_sources()

kiln_test(
    name = "fusion_test",
    deps = [":fusion"],
)
