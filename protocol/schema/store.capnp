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
  hasCopy @8 :Bool;           # Whether this message is also in a file of its own.
  objectEpoch @9 :UInt64;     # These two name its object in the bucket. They are 0 if it has none.
  objectSerial @10 :UInt64;
  onlyInBucket @11 :Bool;     # Whether it is a chunk that no coordinator keeps on its disk.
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
  by @6 :Text;         # Who submitted it.
  endedAge @7 :Int64;  # The StoreAge.age at which it ended.
}

struct CacheCounters {
  # The cache statistics of one team, over all its models so far.
  kernels @0 :UInt64;
  compiled @1 :UInt64;
  saved @2 :Int64;  # The microseconds of workers' time that the cache has saved.
}

struct StoreAge {
  # A clock that cannot jump, by which builds expire. Both are in microseconds.
  age @0 :Int64;
  time @1 :Int64;  # The time of day at which the store had that age, since 1970.
}

struct RecordChanges {
  # The payload of one frame of the journal.
  struct Change {
    name @0 :Data;
    value @1 :Data;
    removed @2 :Bool;
  }
  changes @0 :List(Change);
}

struct Texts {
  # A record that is a list of messages.
  texts @0 :List(Text);
}

struct BackupManifest {
  # What one backup consists of. All contents are blobs in the folder of backups.
  const formatVersion :UInt16 = 2;
  struct File {
    name @0 :Text;
    digest @1 :Data;
  }
  version @0 :UInt16;
  store @1 :Text;  # The store's id.
  time @2 :Int64;  # Microseconds since 1970.
  files @3 :List(File);  # The files of the database.
  blobs @4 :Data;        # The digests of the store's blobs, one after the other.
  bytes @5 :UInt64;      # The size of all these.
  whole @6 :Bool;        # False if the store had lost something that a tag or a build needs.
}
