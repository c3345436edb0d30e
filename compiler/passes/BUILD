load("//tools:kiln.bzl", "identity_sources", "kiln_test")

FRAMEWORK = [
    "instruments",
    "pass_manager",
    "rewrite",
]

cc_library(
    name = "manager",
    srcs = [name + ".cc" for name in FRAMEWORK],
    hdrs = [name + ".h" for name in FRAMEWORK],
    visibility = [
        "//compiler:users",
        "//fusion:__pkg__",
    ],
    deps = ["//compiler/ir"],
)

cc_library(
    name = "passes",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"] + [name + ".cc" for name in FRAMEWORK],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [name + ".h" for name in FRAMEWORK],
    ),
    visibility = ["//compiler:users"],
    deps = [
        ":manager",
        "//compiler/reference",
    ],
)

identity_sources()

kiln_test(
    name = "passes_test",
    deps = [":passes"],
)
