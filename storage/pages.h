#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <utility>

namespace dimkey {

// Zeroed memory straight from the kernel. A page costs nothing until it is touched, and large
// regions use huge pages, without which a random probe would miss the TLB as well as the cache.
class Pages {
 public:
  explicit Pages(size_t size)
      : size_(std::max<size_t>(size, 1)),
        data_(mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::bad_alloc();
    if (size >= kHugeFrom) madvise(data_, size_, MADV_HUGEPAGE);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(data_, size_); }

  size_t size() const { return size_; }
  template <typename T>
  T* As() const {
    return static_cast<T*>(data_);
  }

 private:
  static constexpr size_t kHugeFrom = size_t{4} << 20;

  size_t size_;
  void* data_;
};

}  // namespace dimkey
