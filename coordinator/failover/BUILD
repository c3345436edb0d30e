load("//tools:kiln.bzl", "kiln_test")

# The simulation spends its time in its own code too, so it is optimised like any library.
cc_library(
    name = "simulation",
    testonly = True,
    srcs = ["simulation.cc"],
    hdrs = glob(["*.h"]),
    deps = [
        "//coordinator",
        "//coordinator/testing:rig",
    ],
)

kiln_test(
    name = "failover_test",
    size = "large",
    deps = [":simulation"],
)
