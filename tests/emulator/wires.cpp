#include "tests/emulator/wires.h"

#include <string.h>

#include <algorithm>

#include "kernels/patience.h"
#include "tests/emulator/faults.h"

namespace emulator
{

/* A letter on its way: first its label, then its data. */
struct Passage {
    Letter letter;
    Label carried;
    size_t done;
};

static bool has_passed(const Passage &passage)
{
    return passage.done == sizeof(Label) + passage.letter.label.bytes;
}

static void check_label(const Passage &passage, int rank)
{
    const Label &own = passage.letter.label, &other = passage.carried;
    if (memcmp(&own, &other, sizeof own))
        fault("mismatched calls: rank %d has %s of %zu bytes of type %zu in communicator %zu, and "
              "rank %d has %s of %zu bytes of type %zu in communicator %zu",
              rank, own.call, own.bytes, own.type, own.communicator, passage.letter.peer,
              other.call, other.bytes, other.type, other.communicator);
}

static bool move_some(Passage &passage, Wire &wire, int rank)
{
    const Letter &letter = passage.letter;
    bool in_label = passage.done < sizeof(Label);
    char *own = in_label ? reinterpret_cast<char *>(&passage.carried) + passage.done
                         : static_cast<char *>(letter.data) + (passage.done - sizeof(Label));
    size_t left = sizeof(Label) + (in_label ? 0 : letter.label.bytes) - passage.done;
    size_t filled = wire.written - wire.read;
    std::atomic<size_t> &passed = letter.is_sent ? wire.written : wire.read;
    size_t at = passed % WIRE_BYTES;
    size_t n = std::min({left, letter.is_sent ? WIRE_BYTES - filled : filled, WIRE_BYTES - at});
    memcpy(letter.is_sent ? wire.bytes + at : own, letter.is_sent ? own : wire.bytes + at, n);
    passed += n;
    passage.done += n;
    if (in_label && passage.done == sizeof(Label))
        check_label(passage, rank);
    return n;
}

bool deliver(Switchboard &board, int rank, const std::vector<Letter> &letters,
             const std::atomic<bool> &aborted)
{
    std::vector<Passage> passages;
    passages.reserve(letters.size());
    for (const Letter &letter : letters)
        passages.push_back({letter, letter.label, 0});
    for (double since = monotonic_seconds(); !aborted; pause_after(monotonic_seconds() - since)) {
        bool busy[2][MOST_RANKS] = {}, finished = true;
        for (Passage &passage : passages) {
            int peer = passage.letter.peer;
            bool is_sent = passage.letter.is_sent;
            Wire &wire = is_sent ? board.wires[rank][peer] : board.wires[peer][rank];
            while (!busy[is_sent][peer] && !has_passed(passage) && move_some(passage, wire, rank))
                since = monotonic_seconds();
            busy[is_sent][peer] |= !has_passed(passage);
            finished &= has_passed(passage) && (!is_sent || wire.read == wire.written);
        }
        if (finished)
            return true;
    }
    return false;
}

} // namespace emulator
