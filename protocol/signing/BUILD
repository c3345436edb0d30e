load("//tools:kiln.bzl", "kiln_library", "runtime_sources")

kiln_library(
    name = "signing",
    linkopts = ["-ldl"],
    deps = ["//base"],
)

runtime_sources()
