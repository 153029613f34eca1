#include "tests/emulator/ledger.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "tests/emulator/faults.h"
#include "tests/emulator/machine.h"

namespace emulator
{

struct Account {
    uint64_t counters[COUNTERS];
    uint64_t bytes[MOST_GPUS];
};

/* The file stays locked for as long as the process lives. */
static Account *open_account()
{
    static Account unshared;
    if (!machine().ledger)
        return &unshared;
    std::string path = std::string(machine().ledger) + "/" + std::to_string(getpid());
    int file = open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) || ftruncate(file, sizeof(Account)))
        fault("cannot write %s: %m", path.c_str());
    return static_cast<Account *>(
        mmap(nullptr, sizeof(Account), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

static Account &own_account()
{
    static Account *const account = open_account();
    return *account;
}

void count(Counter counter)
{
    own_account().counters[counter]++;
}

static size_t bytes_of_live_process(int folder, const char *name, int gpu)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    Account account;
    bool live = read(file, &account, sizeof account) == sizeof account &&
                flock(file, LOCK_SH | LOCK_NB) != 0;
    close(file);
    return live ? account.bytes[gpu] : 0;
}

/* Takes `bytes` if they fit, and returns the GPU's total with them either way. */
static size_t try_to_add(int gpu, size_t bytes)
{
    Account &own = own_account();
    DIR *folder = machine().ledger ? opendir(machine().ledger) : nullptr;
    size_t total = bytes + (folder ? 0 : own.bytes[gpu]);
    if (folder) {
        flock(dirfd(folder), LOCK_EX);
        while (const dirent *entry = readdir(folder))
            total += bytes_of_live_process(dirfd(folder), entry->d_name, gpu);
    }
    if (total <= machine().memory)
        own.bytes[gpu] += bytes;
    if (folder)
        closedir(folder);
    return total;
}

bool take_bytes(int gpu, size_t bytes)
{
    return bytes <= machine().memory && try_to_add(gpu, bytes) <= machine().memory;
}

void return_bytes(int gpu, size_t bytes)
{
    own_account().bytes[gpu] -= bytes;
}

size_t bytes_in_use(int gpu)
{
    return try_to_add(gpu, 0);
}

} // namespace emulator
