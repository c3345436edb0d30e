load("//tools:kiln.bzl", "kiln_test")

cc_library(
    name = "fake_engines",
    hdrs = ["fake_engines.h"],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = ["//artifacts/store"],
)

# The simulation spends its time in its own code too, so it is optimised like any library.
cc_library(
    name = "simulation",
    testonly = True,
    srcs = ["simulation.cc"],
    hdrs = glob(
        ["*.h"],
        exclude = ["fake_engines.h"],
    ),
    deps = [
        ":fake_engines",
        "//coordinator",
        "//coordinator/testing:rig",
    ],
)

kiln_test(
    name = "failover_test",
    size = "large",
    deps = [":simulation"],
)
