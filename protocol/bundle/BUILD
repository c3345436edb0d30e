load("//tools:capnp.bzl", "capnp_sources")
load("//tools:kiln.bzl", "identity_sources", "kiln_library", "runtime_sources")

kiln_library(
    name = "bundle",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + ["bundle.capnp.c++"],
    hdrs = glob(["*.h"]) + ["bundle.capnp.h"],
    deps = [
        "//base",
        "//protocol/signing",
    ],
)

capnp_sources(
    name = "generated",
    srcs = ["bundle.capnp"],
)

exports_files(["bundle.capnp"])

identity_sources(srcs = [
    "bundle.capnp",
    "bundle_header.h",
    "kernel_abi.h",
])

runtime_sources()
