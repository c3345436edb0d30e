load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "ir",
    visibility = [
        "//compiler:users",
        "//fusion:__pkg__",
    ],
    deps = ["//protocol:vocabulary"],
)

identity_sources()
