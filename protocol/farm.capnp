# Messages between clients, workers and the coordinator. docs/formats.md says how they travel.
@0xe5918f3bc27d40a6;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

using T = import "tuning.capnp";

const protocolVersion :UInt16 = 1;

enum JobKind { plan @0; compile @1; link @2; trial @3; candidate @4; measure @5; }
enum Priority { low @0; normal @1; high @2; }
enum Role { reader @0; submitter @1; worker @2; admin @3; }

# What may leave a store: code goes to remote caches and exports, and references if asked for.
# Tuning is the set of all of a store's records, which is merged into that of another.
enum Sharing { none @0; code @1; reference @2; tuning @3; }

struct Failure {
  kind @0 :UInt8;  # An ErrorKind.
  message @1 :Text;
}

struct Outcome {
  union {
    result @0 :Data;
    failure @1 :Failure;
  }
}

struct RemoteCache {
  # With its secrets, so it travels only over the socket in a store's folder.
  url @0 :Text;
  trusted @1 :List(Data);  # Public keys.
  signingKey @2 :Data;     # Empty if it is only read.
  user @3 :Text;           # NAME:PASSWORD, or an access key and its secret.
  region @4 :Text;         # Of S3. Empty for a Bazel cache.
  headers @5 :List(Text);
  certificates @6 :Text;   # The path of a CA bundle, or empty.
  name @7 :Text;           # For messages.
}

struct SharedEntry {
  # An entry on its way between stores.
  const formatVersion :UInt16 = 1;
  version @0 :UInt16;
  key @1 :Data;
  bytes @2 :Data;
  sharing @3 :Sharing;
  cost @4 :Int64;  # Microseconds.
}

struct BuildSettings {
  compiler @0 :Text;  # Only workers with this identity may take its jobs.
  priority @1 :Priority;
  size @2 :UInt32;    # Its models are numbered from 0 to this.
  kept @3 :Bool;      # It outlives its client, so its models bring their weights.
  audit @4 :Float64;  # The share of the cache hits to compile again.
  remote @5 :RemoteCache;  # In place of the coordinator's. Never in an answer or on disk.
  tuning @6 :Text;         # The digest of a set of records, "none", or empty for the latest.
}

struct ModelLabel {
  name @0 :Text;
  target @1 :Text;
  source @2 :Text;  # The file, as the submitter named it.
  bundle @3 :Text;  # Where its bundle goes, under the folder that is given to `kiln wait`.
  unsupportedOps @4 :List(Text);
  sourceDigest @5 :Data;  # Only in a kept build.
}

struct WeightList {
  struct Weight {
    elementType @0 :UInt8;
    shape @1 :List(Int64);
    chunks @2 :List(Data);  # The digests of its bytes, in order.
  }
  weights @0 :List(Weight);
}

struct Span {
  # One try of one job.
  kind @0 :JobKind;
  key @1 :Data;
  worker @2 :Text;
  start @3 :Int64;  # Microseconds since 1970.
  duration @4 :Int64;
  failure @5 :Text;
}

struct ModelResult {
  struct Kernel {
    enum Audit { none @0; same @1; different @2; }
    key @0 :Data;
    compiled @1 :Bool;  # Built for this model, rather than found or shared.
    audit @2 :Audit;
    supplier @3 :Text;  # Of the entry that an audit found different.
  }
  index @0 :UInt32;
  label @1 :ModelLabel;
  failure @2 :Failure;    # Absent if it has a manifest.
  artifact @3 :Data;      # The key of its manifest, or of a reproducer of its failure, or empty.
  kernels @4 :List(Kernel);
  spans @5 :List(Span);
  log @6 :Text;           # What the diagnostics printed.
}

struct Reproducer {
  # A job that failed, as a file for `kiln replay`.
  const formatVersion :UInt16 = 1;
  version @0 :UInt16;
  compiler @1 :Text;
  kind @2 :JobKind;
  input @3 :Data;
  failure @4 :Text;
}

struct BuildStatus {
  enum State { uploading @0; running @1; finished @2; cancelled @3; }
  id @0 :Text;
  team @1 :Text;
  settings @2 :BuildSettings;
  state @3 :State;
  created @4 :Int64;  # Microseconds since 1970.
  ended @5 :Int64;
  expires @6 :Int64;
  succeeded @7 :UInt32;
  failed @8 :UInt32;
  kernelsDone @9 :UInt64;  # Of the models that are under way.
  kernelsLeft @10 :UInt64;
  obstacle @11 :Text;      # Why it cannot go on, or empty.
  warning @12 :Text;       # What went wrong with the remote cache, or empty.
  remoteWrites @13 :UInt64;  # That the build's own remote cache is still to get.
}

struct Abilities {
  compiler @0 :Text;
  targets @1 :List(Text);
  hardware @2 :Text;
  host @3 :Text;
  runs @4 :List(Text);  # The targets whose bundles it runs.
  measures @5 :List(Text);  # The targets that its hardware is, for tuning.
}

struct Key {
  name @0 :Text;
  role @1 :Role;
  team @2 :Text;
  publicKey @3 :Text;  # In Z85.
  revoked @4 :Bool;
  trustedBy @5 :List(Text);  # The teams whose weights its workers may see.
  tokenDigest @6 :Data;      # Of its token for the dashboard.
}

struct BuildRequest {
  id @0 :Text;
  union {
    open @1 :BuildSettings;
    missing @2 :List(Data);  # Which of these chunks must be uploaded? The build holds the rest.
    upload @3 :Data;
    add :group {
      index @4 :UInt32;
      label @5 :ModelLabel;
      weights @6 :WeightList;
      union {
        job @7 :Data;         # A canonical PlanJob.
        failure @8 :Failure;  # The client could not read it.
      }
    }
    again :group {
      # Adds a model of a kept build, with the job and the weights that it had there.
      index @9 :UInt32;
      build @10 :Text;
      model @11 :UInt32;
    }
    seal @12 :Void;  # Answered when the whole build is on disk.
    cancel @13 :Void;
    forget @14 :Void;
    watch :group {
      # From the last Progress, or 0.
      epoch @15 :UInt64;
      cursor @16 :UInt64;
    }
    fetch @17 :UInt32;  # The artifact of this model.
    download @18 :Data;
    labels @19 :UInt32;  # Of some models, from this one on.
    tuning @20 :Void;    # Stores the set of the records that its models used, and gives its digest.
  }
}

struct Published {
  # A bundle, as chunks.
  struct Chunk { digest @0 :Data; size @1 :UInt32; }
  digest @0 :Data;
  target @1 :Text;
  sourceDigest @2 :Data;
  size @3 :UInt64;
  chunks @4 :List(Chunk);  # Absent in a Tag.
}

struct Tag {
  struct Version {
    bundles @0 :List(Published);  # One for each target.
    time @1 :Int64;               # Microseconds since 1970.
    by @2 :Text;                  # The name of an access key.
    change @3 :UInt64;            # Of the request that made it.
  }
  name @0 :Text;
  versions @1 :List(Version);  # The latest first.
  rolledBack @2 :UInt64;       # The change of the last request that did so.
}

struct RegistryRequest {
  # About what a team has outside builds. Chunks that no tag holds stay for an hour.
  tag @0 :Text;
  change @1 :UInt64;  # Random, so that a request that is repeated is carried out once.
  union {
    missing @2 :List(Data);
    upload @3 :Data;
    download @4 :Data;
    add @5 :Published;
    point @6 :List(Data);  # The tag gets these bundles, and keeps its others of the same source.
    copy @7 :Text;         # The tag gets just the bundles of this one.
    rollBack @8 :Void;
    remove @9 :Void;
    list @10 :Text;        # Some tags that start with `tag`, after this one.
    describe @11 :Data;    # The bundle with this digest.
    recall @12 :Data;      # The reference outputs with this key, as a chunk. Empty if there are none.
    remember :group {
      key @13 :Data;
      outputs @14 :Data;
    }
  }
}

struct TensorSet {
  struct Tensor {
    name @0 :Text;
    elementType @1 :UInt8;
    shape @2 :List(Int64);
    bytes @3 :Data;
  }
  tensors @0 :List(Tensor);
}

struct Trial {
  # What to do with some bundles.
  inputs @0 :List(TensorSet);
  threads @1 :UInt32;
  outputs @2 :Bool;  # Return those of the first bundle, for each set.
  times @3 :Bool;    # Time the bundles in turn, on the first set.
}

struct TrialResult {
  outputs @0 :List(TensorSet);
  times @1 :List(List(Float64));  # For each bundle, the milliseconds of a run in each round.
  threads @2 :UInt32;
  host @3 :Text;
}

struct TrialJob {
  # A worker makes the bundle of a manifest from the store, so it runs no code of a client's.
  manifest @0 :Data;  # In a request, the digest of its PlanJob, as TunedJob makes it.
  weights @1 :WeightList;
  trial @2 :List(Data);  # The digests of the chunks of a Trial.
}

struct TrialRequest {
  # Repeated until it is answered with a chunk: the TrialResult.
  id @0 :UInt64;
  compiler @1 :Text;
  target @2 :Text;
  job @3 :TrialJob;  # Absent to ask only whether a worker could take it.
}

struct AdminRequest {
  union {
    stats @0 :Void;
    verify @1 :Data;  # One slice, from the last one's `next`.
    collect :group {
      limit @2 :UInt64;  # Just for now.
    }
    limit :group {
      team @3 :Text;     # Empty for the whole store.
      bytes @4 :UInt64;  # 0 for none.
    }
    purge @5 :Text;  # The name of a key.
    snapshot @6 :Void;
    addKey @7 :Key;
    listKeys @8 :Void;
    revokeKey @9 :Text;
    export :group {
      from @10 :Data;  # One slice, from the last one's `next`.
      references @11 :Bool;
    }
    import @12 :List(SharedEntry);
  }
}

struct ToCoordinator {
  call @0 :UInt64;  # Comes back in the answer. With 0, only a refusal is answered.
  team @1 :Text;    # An admin may act for any. Empty means the key's own.
  union {
    ping @2 :Void;
    build @3 :BuildRequest;
    overview @4 :Void;
    admin @5 :AdminRequest;
    heartbeat :group {
      # Says all that the coordinator knows of a worker, so that a new coordinator needs no more.
      abilities @6 :Abilities;
      lease @7 :UInt64;    # The latest job in hand, or 0.
      receiving @8 :Bool;  # A long message is on its way in.
    }
    finished :group {
      lease @9 :UInt64;
      outcome @10 :Outcome;
    }
    workerLost :group {
      worker @11 :Text;
      cause @12 :Text;  # Empty if it left on purpose, which is not held against its job.
    }
    registry @13 :RegistryRequest;
    trial @14 :TrialRequest;
    borrow :group {
      # A worker asks for a chunk of the trial that it holds.
      lease @15 :UInt64;
      chunk @16 :Data;
    }
    tuning @17 :T.TuningRequest;
  }
}

struct Progress {
  status @0 :BuildStatus;
  results @1 :List(ModelResult);  # A model that was built again comes again.
  epoch @2 :UInt64;
  cursor @3 :UInt64;
  more @4 :Bool;
}

struct Overview {
  struct Workers {
    abilities @0 :Abilities;
    count @1 :UInt32;
    busy @2 :UInt32;
  }
  builds @0 :List(BuildStatus);
  workers @1 :List(Workers);
  store @2 :StoreStats;  # These two are only for the dashboard.
  tunings @3 :List(T.TuningRun);
}

struct StoreStats {
  struct Usage {
    team @0 :Text;
    entries @1 :UInt64;
    bytes @2 :UInt64;
    limit @3 :UInt64;
    kernels @4 :UInt64;  # That its models have needed, once for each model.
    compiled @5 :UInt64;
    saved @6 :Int64;     # The microseconds of workers' time that the cache has saved it.
  }
  total @0 :Usage;
  teams @1 :List(Usage);
  diskBytes @2 :UInt64;
  reclaiming @3 :Bool;
}

struct FromCoordinator {
  call @0 :UInt64;
  union {
    done @1 :Void;
    failure @2 :Failure;
    unknownBuild @3 :Text;
    news @4 :Void;  # Unasked: a model has ended. It also finds out whether the peer is there.
    job :group {
      lease @5 :UInt64;
      kind @6 :JobKind;
      input @7 :Data;
      milliseconds @8 :UInt64;  # How long it may run.
    }
    missing @9 :List(Data);
    progress @10 :Progress;
    fetched :group {
      artifact @11 :Data;  # Empty if it was lost, and the model is being built again.
      weights @12 :WeightList;
      key @24 :Data;       # Of the artifact.
    }
    labels @25 :List(ModelLabel);
    chunk @13 :Data;
    overview @14 :Overview;
    stats @15 :StoreStats;
    verified :group {
      entries @16 :UInt64;
      faults @17 :List(Text);  # Each is mended.
      next @18 :Data;          # Empty at the end.
    }
    removed :group {
      entries @19 :UInt64;
      bytes @20 :UInt64;
    }
    snapshot @21 :Text;  # A folder in the store's.
    keys :group {
      farm @22 :Text;  # The coordinator's public key.
      all @23 :List(Key);
    }
    tags @26 :List(Tag);
    published @27 :Published;
    exported :group {
      entries @28 :List(SharedEntry);
      next @29 :Data;  # Empty at the end.
    }
    imported @30 :UInt64;  # How many were new.
  }
}
