load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "cli",
    visibility = ["//tools:__pkg__"],
    deps = [
        "//third_party:pugixml",
        "//tools/client",
        "//worker:process",
    ],
    alwayslink = True,
)
