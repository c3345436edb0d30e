# The records of the store. docs/formats.md has their keys.
@0xc41d7a90e3b5f267;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

using F = import "farm.capnp";

struct StoreEntry {
  digest @0 :Data;  # The digest of the entry's bytes.
  owner @1 :Text;  # The team whose quota it counts against.
  references @2 :List(Data);  # The keys of the entries that this one needs or was made from.
  suppliers @3 :List(Text);   # The access keys of the workers that made it.
  size @4 :UInt64;
  used @5 :Int64;             # When it was last used, in seconds since 1970.
  sharing @6 :F.Sharing;
  cost @7 :Int64;             # The microseconds that workers took to make it.
}

struct StoreUsage {
  entries @0 :UInt64;
  bytes @1 :UInt64;
}

struct BuildRecord {
  # What the coordinator writes down about a build, so that it can resume it after a restart.
  struct Model {
    label @0 :F.ModelLabel;
    job @1 :Data;      # The digest of its PlanJob. Empty if the client could not read it.
    jobSize @2 :UInt64;
    weights @3 :Data;  # The key of its WeightList.
  }
  team @0 :Text;
  settings @1 :F.BuildSettings;
  created @2 :Int64;
  ended @3 :Int64;
  cancelled @4 :Bool;
  models @5 :List(Model);
}

struct CacheCounters {
  # The cache statistics of one team, over all its models so far.
  kernels @0 :UInt64;
  compiled @1 :UInt64;
  saved @2 :Int64;  # The microseconds of workers' time that the cache has saved.
}
