// A stand-in for NCCL, compiled against the real nccl.h. It moves real data between processes over
// TCP, on the interface that NCCL_SOCKET_IFNAME names, and refuses what NCCL's documentation forbids.
// DOUBLE_FAULT = corrupt or crash makes rank 1 misbehave in a sum of floats, and p2p corrupts
// it unless NCCL_P2P_DISABLE is 1. With
// DOUBLE_IN_PLACE = 1 every collective of the payload must be in place, and otherwise none may be.
#include <ifaddrs.h>
#include <nccl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "device.h"

struct Member {
  sockaddr_in address;
  int rank, gpu;
};
struct Transfer {
  int peer;
  char* data;
  size_t bytes;
  bool sending;
};
struct ncclComm {
  int rank, ranks;
  std::vector<int> sockets;
  ncclResult_t failure = ncclSuccess;
};

static const char* last_error = "";
static int meeting_place = -1, group_depth;
static std::vector<Transfer> grouped;
static ncclComm_t group_comm;
static cudaStream_t group_stream;

#define REQUIRE(condition, why) \
  if (!(condition)) return last_error = why, ncclInvalidUsage

static std::string variable(const char* name) { return getenv(name) ? getenv(name) : ""; }

// `piece` may be that far into `whole`, which is in place, and may not overlap it in any other way.
static bool is_placed_well(const void* whole, size_t whole_bytes, const void* piece, size_t piece_bytes, size_t offset) {
  auto [start, own] = std::pair((const char*)whole, (const char*)piece);
  if (variable("DOUBLE_IN_PLACE") == "1") return own == start + offset;
  return own + piece_bytes <= start || own >= start + whole_bytes;
}

static int listen_on_interface(sockaddr_in* address) {
  ifaddrs* all;
  getifaddrs(&all);
  for (ifaddrs* one = all; one; one = one->ifa_next) {
    if (!one->ifa_addr || one->ifa_addr->sa_family != AF_INET) continue;
    std::string listed = variable("NCCL_SOCKET_IFNAME") + ",", name = one->ifa_name;
    if (!listed.starts_with("=" + name + ",")) continue;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof *address;
    if (bind(listener, one->ifa_addr, length) || listen(listener, 64)) return -1;
    getsockname(listener, (sockaddr*)address, &length);
    return listener;
  }
  return -1;
}

static int call(const sockaddr_in& address, const Member& self) {
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(fd, (sockaddr*)&address, sizeof address)) abort();
  send(fd, &self, sizeof self, 0);
  return fd;
}

static void answer(int listener, ncclComm_t comm, std::vector<Member>& members) {
  Member caller;
  int fd = accept(listener, nullptr, nullptr);
  recv(fd, &caller, sizeof caller, MSG_WAITALL);
  members.at(caller.rank) = caller;
  comm->sockets[caller.rank] = fd;
}

// All transfers make progress together, and those with one peer and direction keep their order.
static void exchange(ncclComm_t comm, std::vector<Transfer> transfers) {
  for (auto& in : transfers)
    for (auto& out : transfers)
      if (in.peer == comm->rank && out.peer == comm->rank && out.sending && !in.sending)
        memmove(in.data, out.data, in.bytes);
  std::erase_if(transfers, [&](auto& one) { return one.peer == comm->rank; });
  while (!transfers.empty() && !comm->failure) {
    std::vector<pollfd> turns;
    for (auto& one : transfers) {
      pollfd turn{comm->sockets[one.peer], short(one.sending ? POLLOUT : POLLIN), 0};
      auto same = [&](pollfd& other) { return other.fd == turn.fd && other.events == turn.events; };
      if (std::any_of(turns.begin(), turns.end(), same)) continue;
      turns.push_back(turn);
      ssize_t moved = one.sending ? send(turn.fd, one.data, one.bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recv(turn.fd, one.data, one.bytes, MSG_DONTWAIT);
      if (moved > 0) one.data += moved, one.bytes -= moved;
      if (moved == 0 || (moved < 0 && errno != EAGAIN)) comm->failure = ncclRemoteError;
    }
    if (!std::erase_if(transfers, [](auto& one) { return one.bytes == 0; }))
      poll(turns.data(), turns.size(), 100);
  }
}

static size_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclUint8: return 1;
    case ncclFloat16: case ncclBfloat16: return 2;
    case ncclFloat32: return 4;
    case ncclUint64: return 8;
    default: return 0;
  }
}

template <class T, class Combine>
static void fold(char* total, const char* other, size_t count, Combine combine) {
  for (size_t i = 0; i < count; i++) ((T*)total)[i] = combine(((T*)total)[i], ((T*)other)[i]);
}

static void reduce(char* total, const char* other, size_t count, ncclDataType_t type) {
  auto widen = [](uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); };
  if (type == ncclFloat32) fold<float>(total, other, count, std::plus());
  if (type == ncclFloat16) fold<_Float16>(total, other, count, std::plus());
  if (type == ncclUint64) fold<uint64_t>(total, other, count, [](auto a, auto b) { return std::max(a, b); });
  if (type == ncclBfloat16)
    fold<uint16_t>(total, other, count, [&](auto a, auto b) { return __builtin_bit_cast(uint32_t, widen(a) + widen(b)) >> 16; });
}

// Each rank gets `count` elements from every rank, `stride` bytes apart in its source, and folds them.
// If there is a `root`, only that rank does.
static ncclResult_t reduce_from_all(const void* from, size_t stride, void* to, size_t count, ncclDataType_t type,
                                    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream, int root = -1) {
  bool gets = root < 0 || root == comm->rank;
  size_t bytes = count * size_of(type);
  char *source = backing_of(from, stride * (comm->ranks - 1) + bytes), *sink = backing_of(to, bytes);
  REQUIRE(bytes && source && (sink || !gets), "not device memory, or not enough of it");
  bool placed = is_placed_well(from, stride * (comm->ranks - 1) + bytes, to, bytes, stride * comm->rank);
  REQUIRE(placed || !gets || type == ncclUint64, "the buffers are not placed as asked");
  REQUIRE(op == (type == ncclUint64 ? ncclMax : ncclSum), "an unexpected reduction");
  REQUIRE(enqueue(stream, [=] {
    std::string fault = comm->rank == 1 && type == ncclFloat32 ? variable("DOUBLE_FAULT") : "";
    if (fault == "p2p" && std::string(variable("NCCL_P2P_DISABLE")) != "1") fault = "corrupt";
    if (fault == "crash") fputs("NCCL WARN Call to ibv_reg_mr failed\n", stderr), abort();
    std::vector<char> all(bytes * comm->ranks);
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < comm->ranks; peer++) {
      if (root < 0 || peer == root) transfers.push_back({peer, source + peer * stride, bytes, true});
      if (gets) transfers.push_back({peer, &all[peer * bytes], bytes, false});
    }
    exchange(comm, transfers);
    if (!gets) return;
    memcpy(sink, all.data(), bytes);
    for (int peer = fault == "corrupt" ? 2 : 1; peer < comm->ranks; peer++) reduce(sink, &all[peer * bytes], count, type);
  }), "not a stream");
  return ncclSuccess;
}

static ncclResult_t transfer(const void* buffer, size_t bytes, int peer, bool sending, ncclComm_t comm, cudaStream_t stream) {
  REQUIRE(bytes && backing_of(buffer, bytes), "not device memory, or not enough of it");
  REQUIRE(peer >= 0 && peer < comm->ranks, "no such peer");
  REQUIRE(peer != comm->rank || group_depth, "a transfer to oneself outside a group");
  ncclGroupStart();
  grouped.push_back({peer, backing_of(buffer, bytes), bytes, sending});
  group_comm = comm, group_stream = stream;
  return ncclGroupEnd();
}

ncclResult_t ncclGetVersion(int* version) {
  *version = getenv("DOUBLE_NCCL") ? atoi(getenv("DOUBLE_NCCL")) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a remote process exited" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t) { return last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  memset(id, 0x5a, sizeof *id);
  meeting_place = listen_on_interface((sockaddr_in*)id);
  REQUIRE(meeting_place >= 0, "NCCL_SOCKET_IFNAME names no interface exactly");
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* result, int ranks, ncclUniqueId id, int rank) {
  REQUIRE(id.internal[NCCL_UNIQUE_ID_BYTES - 1] == 0x5a, "the id did not arrive whole");
  REQUIRE(current_gpu() >= 0, "no GPU is current");
  REQUIRE(rank >= 0 && rank < ranks && (rank > 0 || meeting_place >= 0), "a wrong rank");
  auto comm = *result = new ncclComm{rank, ranks, std::vector<int>(ranks, -1)};
  std::vector<Member> members(ranks);
  Member self{{}, rank, current_gpu()};
  int listener = listen_on_interface(&self.address), on = 1;
  size_t table = ranks * sizeof self;
  if (rank == 0) {
    members[0] = self;
    for (int peer = 1; peer < ranks; peer++) answer(meeting_place, comm, members);
    for (int peer = 1; peer < ranks; peer++) send(comm->sockets[peer], members.data(), table, 0);
  } else {
    comm->sockets[0] = call(*(sockaddr_in*)&id, self);
    recv(comm->sockets[0], members.data(), table, MSG_WAITALL);
    for (int peer = 1; peer < rank; peer++) comm->sockets[peer] = call(members[peer].address, self);
    for (int peer = rank + 1; peer < ranks; peer++) answer(listener, comm, members);
  }
  for (Member& other : members) {
    bool same_host = other.address.sin_addr.s_addr == self.address.sin_addr.s_addr && !getenv("NCCL_HOSTID");
    REQUIRE(other.rank == rank || !same_host || other.gpu != self.gpu, "Duplicate GPU detected");
    setsockopt(comm->sockets[other.rank], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
  FILE* log = fopen(variable("NCCL_DEBUG_FILE").c_str(), "w");
  REQUIRE(log && variable("NCCL_DEBUG") == "INFO", "no log was asked for");
  fprintf(log, "NCCL INFO Channel 00/0 : %d[0] -> 0[0] [send] via NET/Socket/0\n", rank);
  fclose(log);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* failure) {
  *failure = comm->failure;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return group_depth++, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  REQUIRE(group_depth > 0, "no group was started");
  if (--group_depth || grouped.empty()) return ncclSuccess;
  auto work = [comm = group_comm, transfers = std::move(grouped)] { exchange(comm, transfers); };
  grouped.clear();
  REQUIRE(enqueue(group_stream, work), "not a stream");
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return transfer(from, count * size_of(type), peer, true, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return transfer(to, count * size_of(type), peer, false, comm, stream);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return reduce_from_all(from, 0, to, count, type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return reduce_from_all(from, count * size_of(type), to, count, type, op, comm, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  REQUIRE(root >= 0 && root < comm->ranks, "no such root");
  return reduce_from_all(from, 0, to, count, type, op, comm, stream, root);
}

// A gather, or else a scatter, between the root's `whole` and each rank's `piece`.
static ncclResult_t with_root(bool gathers, const void* whole, const void* piece, size_t bytes, int root, ncclComm_t comm,
                              cudaStream_t stream) {
  int version;
  ncclGetVersion(&version);
  REQUIRE(version >= NCCL_VERSION(2, 28, 0), "this version has no such function");
  REQUIRE(comm->rank != root || is_placed_well(whole, bytes * comm->ranks, piece, bytes, bytes * root),
          "the buffers are not placed as asked");
  ncclGroupStart();
  for (int peer = 0; comm->rank == root && peer < comm->ranks; peer++)
    if (auto refused = transfer((char*)whole + peer * bytes, bytes, peer, !gathers, comm, stream)) return refused;
  if (auto refused = transfer(piece, bytes, root, gathers, comm, stream)) return refused;
  return ncclGroupEnd();
}

ncclResult_t ncclGather(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  return with_root(true, to, from, count * size_of(type), root, comm, stream);
}

ncclResult_t ncclScatter(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  return with_root(false, from, to, count * size_of(type), root, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  size_t bytes = count * size_of(type);
  REQUIRE(is_placed_well(to, bytes * comm->ranks, from, bytes, bytes * comm->rank), "the buffers are not placed as asked");
  ncclGroupStart();
  for (int peer = 0; peer < comm->ranks; peer++) {
    if (auto refused = ncclSend(from, count, type, peer, comm, stream)) return refused;
    if (auto refused = ncclRecv((char*)to + peer * count * size_of(type), count, type, peer, comm, stream)) return refused;
  }
  return ncclGroupEnd();
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  size_t bytes = count * size_of(type);
  REQUIRE(comm->rank != root || is_placed_well(from, bytes, to, bytes, 0), "the buffers are not placed as asked");
  ncclGroupStart();
  for (int peer = 0; comm->rank == root && peer < comm->ranks; peer++)
    if (auto refused = ncclSend(from, count, type, peer, comm, stream)) return refused;
  if (auto refused = ncclRecv(to, count, type, root, comm, stream)) return refused;
  return ncclGroupEnd();
}
