# Messages between clients, workers and the coordinator. docs/formats.md says how they travel.
@0xe5918f3bc27d40a6;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

using T = import "tuning.capnp";

const protocolVersion :UInt16 = 1;

enum JobKind { plan @0; compile @1; link @2; trial @3; candidate @4; measure @5; }
enum Priority { low @0; normal @1; high @2; }
enum Role { reader @0; submitter @1; worker @2; admin @3; }

# Says whether an entry may leave its store. Code goes to remote caches and into exports. Reference
# outputs are exported only on request. Tuning marks the set of all of a store's tuning records,
# which the receiving store merges with its own.
enum Sharing { none @0; code @1; reference @2; tuning @3; }

struct Failure {
  kind @0 :UInt8;  # An ErrorKind.
  message @1 :Text;
}

struct Outcome {
  # The bytes that a job produced, or why it failed.
  union {
    result @0 :Data;
    failure @1 :Failure;
  }
}

struct RemoteCache {
  # The settings of a remote cache. They include secrets, so they travel only over the socket in a
  # store's folder.
  url @0 :Text;
  trusted @1 :List(Data);  # The public keys whose signatures are accepted.
  signingKey @2 :Data;     # Empty if the cache is only read.
  user @3 :Text;           # NAME:PASSWORD, or an access key and its secret.
  region @4 :Text;         # The S3 region. Empty for a Bazel cache.
  headers @5 :List(Text);  # Extra HTTP headers.
  certificates @6 :Text;   # The path of a CA bundle, or empty.
  name @7 :Text;           # What messages call this cache.

  # The rest is for S3. Times are microseconds since 1970.
  sessionToken @8 :Text;
  expires @9 :Int64;           # When `user` and the token stop working, or 0 if that is unknown.
  renew @10 :Int64;            # When to ask for new credentials.
  credentialsError @11 :Text;  # Why there are no credentials, if their source failed.
  awsEnvironment @12 :Data;    # A digest of the environment that the credentials come from.
}

struct SharedEntry {
  # A store entry in the form in which it travels through a remote cache or an export.
  const formatVersion :UInt16 = 1;
  version @0 :UInt16;
  key @1 :Data;
  bytes @2 :Data;
  sharing @3 :Sharing;
  cost @4 :Int64;  # The microseconds that workers took to make it.
}

struct BuildSettings {
  compiler @0 :Text;  # Only workers with this identity may take its jobs.
  priority @1 :Priority;
  size @2 :UInt32;    # The number of models. They are numbered from 0.
  kept @3 :Bool;      # Whether the build outlives its client. If so, the weights are uploaded.
  audit @4 :Float64;  # The fraction of cache hits to compile again and compare.
  remote @5 :RemoteCache;
  # A remote cache to use instead of the coordinator's. It is never sent back or written to disk.
  tuning @6 :Text;
  # The digest of a set of tuning records, "none", or empty for the latest records.
}

struct ModelLabel {
  # What the client says about a model of a build, for reports and for writing its bundle.
  name @0 :Text;
  target @1 :Text;
  source @2 :Text;  # The file, as the submitter named it.
  bundle @3 :Text;  # Where its bundle goes, under the folder that is given to `kiln wait`.
  unsupportedOps @4 :List(Text);
  sourceDigest @5 :Data;  # The digest of the model's files. Only in a kept build.
}

struct WeightList {
  struct Weight {
    elementType @0 :UInt8;
    shape @1 :List(Int64);
    chunks @2 :List(Data);  # The digests of its chunks, in order.
  }
  weights @0 :List(Weight);
}

struct Span {
  # The record of one attempt at one job.
  kind @0 :JobKind;
  key @1 :Data;
  worker @2 :Text;
  start @3 :Int64;  # Microseconds since 1970.
  duration @4 :Int64;  # Microseconds.
  failure @5 :Text;
}

struct ModelResult {
  struct Kernel {
    enum Audit { none @0; same @1; different @2; }
    key @0 :Data;
    compiled @1 :Bool;  # Whether it was compiled for this model, rather than cached or shared.
    audit @2 :Audit;
    supplier @3 :Text;  # Who supplied the cached entry, if the audit found it different.
  }
  index @0 :UInt32;
  label @1 :ModelLabel;
  failure @2 :Failure;    # Absent if the model succeeded.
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
  kernelsDone @9 :UInt64;  # This and kernelsLeft count only the models in progress.
  kernelsLeft @10 :UInt64;
  obstacle @11 :Text;      # Why the build cannot make progress, or empty.
  warning @12 :Text;       # What went wrong with the remote cache, or empty.
  remoteWrites @13 :UInt64;  # The writes still pending to the build's own remote cache.
  by @14 :Text;       # The name of the access key that opened it, and the user if it is known.
  waiting @15 :Text;  # Why none of its jobs is running although it has no obstacle, or empty.
}

struct Capabilities {
  # What a worker can do.
  compiler @0 :Text;
  targets @1 :List(Text);  # The targets that it compiles for.
  hardware @2 :Text;  # The target that matches its CPU.
  host @3 :Text;
  runs @4 :List(Text);  # The targets whose bundles it runs.
  measures @5 :List(Text);  # The targets for which it measures tuning candidates.
  pool @6 :UInt32;  # The id of the process that started it, which tells a host's pools apart.
}

struct Key {
  # An access key, as the coordinator knows it.
  name @0 :Text;
  role @1 :Role;
  team @2 :Text;
  publicKey @3 :Text;  # In Z85.
  revoked @4 :Bool;
  trustedBy @5 :List(Text);  # The teams whose weights its workers may see.
  tokenDigest @6 :Data;      # The digest of its token for the dashboard.
}

struct Change {
  # One line of the log of changes to tags, keys and limits.
  time @0 :Int64;  # Microseconds since 1970.
  event @1 :Text;
  by @2 :Text;    # The name of the access key.
  user @3 :Text;  # As in ToCoordinator.
  team @4 :Text;
  subject @5 :Text;
  detail @6 :Text;
  request @7 :UInt64;  # The RegistryRequest.change of the request that made it, or 0.
}

struct BucketRequest {
  # A request about chunks that travel straight between a peer and the farm's bucket.
  struct Chunk {
    digest @0 :Data;
    size @1 :UInt32;
    md5 @2 :Data;  # It may be left out until the coordinator has answered `needsMd5`.
  }
  union {
    offer @0 :List(Chunk);  # Asks where to upload these. The answer is `links`.
    confirm @1 :List(Data);
    # Says that these offered chunks have been uploaded. The answer is `missing`, with those that
    # the bucket lacks or whose offer has lapsed.
    locate @2 :List(Data);  # Asks where to download these. The answer is `links`.
  }
}

struct Link {
  # A presigned request for one chunk.
  url @0 :Text;  # Empty if the chunk must travel through the coordinator.
  headers @1 :List(Text);  # The request must have these.
}

struct Standing {
  # What a coordinator with a database tells its peers about itself: at first, on every change and
  # once a second.
  term @0 :UInt64;  # A random id. When it changes, all unanswered requests have been dropped.
  turnsAway @1 :Bool;  # Whether this answers a request that only the leader takes.
  leader @2 :Text;     # The name of another coordinator that leads, or empty.
  patience @3 :UInt32;  # After so many milliseconds of silence, a peer should try another.
}

struct BuildRequest {
  id @0 :Text;
  sizes @21 :List(UInt32);  # With `missing`, the size of each chunk. It may be left out.
  keptTuning @24 :List(Data);
  # With `tuning`, the digests of the sets that models used whose bundles the client has kept.
  union {
    open @1 :BuildSettings;
    missing @2 :List(Data);
    # Asks which of these chunks must be uploaded. The build keeps the others in the store.
    upload @3 :Data;  # The bytes of one chunk.
    add :group {
      index @4 :UInt32;
      label @5 :ModelLabel;
      weights @6 :WeightList;
      union {
        job @7 :Data;         # A canonical PlanJob.
        failure @8 :Failure;  # Why the client could not read the model.
      }
    }
    again :group {
      # Adds a model of a kept build, with the job and the weights that it had there.
      index @9 :UInt32;
      build @10 :Text;
      model @11 :UInt32;
    }
    commit @12 :Void;  # Ends the upload. It is answered once the whole build is on disk.
    cancel @13 :Void;
    forget @14 :Void;
    watch :group {
      # Asks for a Progress. Both fields come from the previous Progress, or are 0 at first.
      epoch @15 :UInt64;
      cursor @16 :UInt64;
    }
    fetch @17 :UInt32;  # Asks for the artifact of the model with this index.
    download @18 :Data;  # Asks for the chunk with this digest.
    labels @19 :UInt32;  # Asks for a page of labels, from the model with this index on.
    tuning @20 :Void;
    # Stores the set of tuning records that the build's models used, and returns its digest.
    uploads @22 :List(Data);    # Like `upload`, for several chunks that are no larger than one.
    downloads @23 :List(Data);  # Likewise. The answer is `chunks`.
    bucket @25 :BucketRequest;
  }
}

struct Published {
  # A published bundle, which is stored as chunks.
  struct Chunk { digest @0 :Data; size @1 :UInt32; }
  digest @0 :Data;
  target @1 :Text;
  sourceDigest @2 :Data;
  size @3 :UInt64;
  chunks @4 :List(Chunk);  # Absent in a Tag.
  targets @5 :List(Text);   # Those of a universal bundle, whose `target` is "universal".
}

struct Tag {
  # A name for a set of published bundles, with its earlier versions.
  struct Version {
    bundles @0 :List(Published);  # One for each target.
    time @1 :Int64;               # Microseconds since 1970.
    by @2 :Text;                  # The name of the access key that made this version.
    change @3 :UInt64;            # The RegistryRequest.change of the request that made it.
  }
  name @0 :Text;
  versions @1 :List(Version);  # The latest first.
  rolledBack @2 :UInt64;       # The RegistryRequest.change of the last rollback.
}

struct RegistryRequest {
  # A request about what a team stores outside builds: tags, published bundles and reference
  # outputs. Chunks that no tag refers to are kept for as long as their client is connected.
  tag @0 :Text;
  change @1 :UInt64;  # A random id, so that a repeated request is carried out only once.
  sizes @15 :List(UInt32);  # As in BuildRequest.
  union {
    missing @2 :List(Data);
    upload @3 :Data;
    download @4 :Data;
    add @5 :Published;
    point @6 :List(Data);
    # Points the tag at the bundles with these digests. It keeps its bundles for other targets if
    # they have the same source.
    copy @7 :Text;         # Points the tag at exactly the bundles of the tag with this name.
    rollBack @8 :Void;
    remove @9 :Void;
    list @10 :Text;        # Lists a page of the tags that start with `tag`, after this name.
    describe @11 :Data;    # Asks for the published bundle with this digest.
    recall @12 :Data;
    # Asks for the reference outputs with this key. The answer is a chunk, empty if there are none.
    remember :group {
      # Stores reference outputs under a key.
      key @13 :Data;
      outputs @14 :Data;
    }
    uploads @16 :List(Data);  # These three are as in BuildRequest.
    downloads @17 :List(Data);
    bucket @18 :BucketRequest;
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
  # A request to run some bundles on given inputs, for their outputs, their times or both.
  inputs @0 :List(TensorSet);
  threads @1 :UInt32;
  outputs @2 :Bool;  # Whether to return the first bundle's outputs for each set of inputs.
  times @3 :Bool;    # Whether to time the bundles in turn, on the first set of inputs.
  target @4 :Text;   # Which target of a universal bundle to run. Empty means the best.
}

struct TrialResult {
  outputs @0 :List(TensorSet);
  times @1 :List(List(Float64));  # For each bundle, the milliseconds of a run in each round.
  threads @2 :UInt32;
  host @3 :Text;
}

struct TrialJob {
  # A trial on a worker. The worker assembles the bundle from a manifest in the store, so it never
  # runs code that a client supplied.
  manifest @0 :Data;
  # The Manifest. In a TrialRequest, it is instead the digest of the PlanJob, as TunedJob makes it.
  weights @1 :WeightList;
  trial @2 :List(Data);  # The digests of the chunks of a Trial.
}

struct TrialRequest {
  # The client repeats this request until the answer is a chunk, which holds the TrialResult.
  id @0 :UInt64;
  compiler @1 :Text;
  target @2 :Text;
  job @3 :TrialJob;  # Absent to ask only whether a worker could take it.
}

struct AdminRequest {
  union {
    stats @0 :Void;
    verify @1 :Data;  # Verifies the store. The bytes are not used.
    collect :group {
      limit @2 :UInt64;  # A size limit in bytes, for this collection only.
    }
    limit :group {
      team @3 :Text;     # Empty for the whole store.
      bytes @4 :UInt64;  # 0 means no limit.
    }
    purge @5 :Text;  # Removes all that the access key with this name supplied.
    snapshot @6 :Void;  # A backup of version 1, which is refused.
    addKey @7 :Key;
    listKeys @8 :Void;
    revokeKey @9 :Text;
    export :group {
      from @10 :Data;  # Where the slice starts: the previous answer's `next`.
      references @11 :Bool;
    }
    import @12 :List(SharedEntry);
    beginBackup @13 :Void;  # Makes a snapshot. The client must hold the store's backup lock.
    endBackup @14 :Void;    # Notes that a whole backup has been made.
    listChanges @15 :Void;
  }
}

struct ToCoordinator {
  call @0 :UInt64;  # An id that the answer echoes. With 0, the answer `done` is not sent.
  team @1 :Text;    # The team to act for. Empty means the key's own; an admin may name any.
  user @18 :Text;   # USER@HOST, as the client states it. It is logged, and never trusted.
  term @22 :UInt64;  # The request is dropped unless this is 0 or the coordinator's Standing.term.
  needsLeader @23 :Bool;  # Whether a standby must turn this away even if it could answer.
  union {
    ping @2 :Void;
    build @3 :BuildRequest;
    overview @4 :Void;
    admin @5 :AdminRequest;
    heartbeat :group {
      # Carries all that the coordinator knows about a worker, so that a restarted coordinator needs
      # nothing else.
      capabilities @6 :Capabilities;
      lease @7 :UInt64;    # The lease of the latest job that the worker holds, or 0.
      receiving @8 :Bool;  # Whether a long message has partly arrived.
    }
    finished :group {
      lease @9 :UInt64;
      outcome @10 :Outcome;
      more @19 :List(Outcome);  # Those of the jobs that came with it. The last may be left out.
      ends @20 :List(Int64);    # When each ended, in microseconds since the first began.
      appetite @21 :UInt32;     # How many jobs as short as these it would take at once.
    }
    workerLost :group {
      worker @11 :Text;
      cause @12 :Text;  # Empty if the worker left on purpose, which costs its job no attempt.
    }
    registry @13 :RegistryRequest;
    trial @14 :TrialRequest;
    readChunk :group {
      # A worker asks for a chunk of the trial whose lease it holds.
      lease @15 :UInt64;
      chunk @16 :Data;
    }
    tuning @17 :T.TuningRequest;
    locateChunks :group {
      # Like `readChunk`, but the answer is `links`.
      lease @24 :UInt64;
      chunks @25 :List(Data);
    }
  }
}

struct Progress {
  # The answer to a watch request: the build's status, and the results after the given cursor.
  status @0 :BuildStatus;
  results @1 :List(ModelResult);  # A model that was rebuilt is reported again.
  epoch @2 :UInt64;  # A cursor is valid only with its epoch. With another, results start over.
  cursor @3 :UInt64;
  more @4 :Bool;  # Whether more results are ready now.
}

struct Overview {
  struct Workers {
    capabilities @0 :Capabilities;
    count @1 :UInt32;
    busy @2 :UInt32;
  }
  struct Pool {
    # A pool of workers in which tries have failed.
    host @0 :Text;
    workers @1 :UInt32;
    triesFailed @2 :UInt64;
    lastFailure @3 :Text;
    quarantine @4 :Text;  # Why it is quarantined, or empty.
    secondsLeft @5 :UInt32;  # Of the quarantine.
  }
  builds @0 :List(BuildStatus);
  workers @1 :List(Workers);
  store @2 :StoreStats;  # This, `tunings` and `tags` are set only for the dashboard.
  tunings @3 :List(T.TuningRun);
  pools @4 :List(Pool);
  tags @5 :List(TeamTag);
  troubles @6 :List(Text);  # What is wrong with the store, as far as the caller may know it.
}

struct TeamTag {
  team @0 :Text;
  tag @1 :Tag;
}

struct StoreStats {
  struct Usage {
    team @0 :Text;
    entries @1 :UInt64;
    bytes @2 :UInt64;
    limit @3 :UInt64;
    kernels @4 :UInt64;  # The kernels that its models have needed, counted once for each model.
    compiled @5 :UInt64;  # How many of those had to be compiled.
    saved @6 :Int64;     # The microseconds of workers' time that the cache has saved it.
  }
  total @0 :Usage;
  teams @1 :List(Usage);
  diskBytes @2 :UInt64;
  reclaiming @3 :Bool;  # Only release 0.1 sets it, while disk space is being reclaimed.
  freeBytes @4 :UInt64;  # On the store's disk.
  backedUp @5 :Int64;    # The time of the last whole backup, in microseconds since 1970, or 0.
}

struct FromCoordinator {
  call @0 :UInt64;
  hasBucket @41 :Bool;  # In the answer to a ping: whether a BucketRequest is worth sending.
  outage @42 :Text;     # With `notification` or `standing`: the engine that the peer waits for.
  union {
    done @1 :Void;
    failure @2 :Failure;
    unknownBuild @3 :Text;
    notification @4 :Void;
    # An unsolicited notification that something which the peer waits for may have ended. Sending it
    # also tells the coordinator whether the peer is still connected.
    job :group {
      lease @5 :UInt64;
      kind @6 :JobKind;
      input @7 :Data;
      milliseconds @8 :UInt64;  # The job's time limit.
      more @36 :List(Data);     # The inputs of more compile jobs, under the same lease.
    }
    missing @9 :List(Data);
    progress @10 :Progress;
    fetched :group {
      artifact @11 :Data;  # Empty if it was lost, and the model is being built again.
      weights @12 :WeightList;
      key @24 :Data;       # The artifact's key.
    }
    labels @25 :List(ModelLabel);
    chunk @13 :Data;
    overview @14 :Overview;
    stats @15 :StoreStats;
    verified :group {
      entries @16 :UInt64;
      faults @17 :List(Text);  # What has been found wrong since the last such answer.
      next @18 :Data;          # Always empty.
      losses @31 :List(Text);  # The tags and the builds that lack something.
    }
    removed :group {
      entries @19 :UInt64;
      bytes @20 :UInt64;
    }
    snapshot @21 :Text;  # Not used.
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
    imported @30 :UInt64;  # The number of entries that were new.
    backup :group {
      folder @32 :Text;  # The name of the snapshot, inside the store's folder.
      store @33 :Text;   # The store's id.
      whole @34 :Bool;   # False if a tag or a build has lost something.
    }
    changes @35 :List(Change);
    chunks @37 :List(Data);
    links @38 :List(Link);
    needsMd5 @39 :Void;  # The bucket enforces no SHA-256, so an offer must have MD5s.
    standing @40 :Standing;
  }
}
