"""Compiles Cap'n Proto schemas to C++."""

def capnp_sources(name, srcs, imports = []):
    """Makes SCHEMA.h and SCHEMA.c++ for each schema.

    Args:
      name: the rule's name.
      srcs: the schemas.
      imports: the schemas of other packages that they import.
    """
    native.genrule(
        name = name,
        srcs = srcs + imports,
        outs = [src + suffix for src in srcs for suffix in [".h", ".c++"]],
        cmd = "$(location @conda//:capnp) compile " +
              "-I$$(dirname $$(realpath $(location @conda//:capnp)))/../include " +
              "-o$(location @conda//:capnpc-c++):$(GENDIR) " +
              " ".join(["$(location {})".format(src) for src in srcs]),
        tools = ["@conda//:capnp", "@conda//:capnpc-c++"],
    )
