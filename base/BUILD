load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test", "runtime_sources")

kiln_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"] + [
            "digest.cc",
            "log.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "digest.h",
            "log.h",
        ],
    ),
    deps = ["//third_party:capnp"],
)

# These two are apart because the runtime must link neither OpenSSL nor spdlog.
kiln_library(
    name = "digest",
    srcs = ["digest.cc"],
    hdrs = ["digest.h"],
    deps = [
        ":base",
        "//third_party:openssl",
    ],
)

kiln_library(
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    deps = ["//third_party:spdlog"],
)

identity_sources(srcs = ["element_type.h"])

runtime_sources()

kiln_test(
    name = "base_test",
    deps = [
        ":base",
        ":digest",
    ],
)
