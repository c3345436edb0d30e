load("//tools:capnp.bzl", "capnp_sources")
load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

SCHEMAS = glob(["*.capnp"])

kiln_library(
    name = "schema",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + [schema + ".c++" for schema in SCHEMAS],
    hdrs = glob(["*.h"]) + [schema + ".h" for schema in SCHEMAS],
    deps = [
        "//base",
        "//base:digest",
        "//protocol/bundle",
    ],
)

capnp_sources(
    name = "generated",
    srcs = SCHEMAS,
    imports = ["//protocol/bundle:bundle.capnp"],
)

identity_sources(srcs = [
    "jobs.capnp",
    "kernel_name.cc",
    "keys.cc",
])

kiln_test(
    name = "schema_test",
    deps = [
        ":schema",
        "//base",
    ],
)
