#include "doppio/workspace/graph/name_table.h"

#include <gtest/gtest.h>

#include <string>

namespace doppio {
namespace {

// Among so many names, some share their 32 bits of hash.
TEST(NameTable, KeepsEveryNameAndItsOrderAsItGrows) {
  constexpr int kCount = 300'000;
  const auto name = [](int i) { return "x" + std::to_string(i); };
  NameTable table;
  EXPECT_FALSE(table.Find("x0"));
  for (int i = 0; i < kCount; ++i) {
    ASSERT_FALSE(table[name(i)]) << i;
    table[name(i)] = {i};
  }
  int count = 0;
  for (const auto& [key, value] : table) {
    ASSERT_EQ(key, name(count));
    ASSERT_EQ(value.id, count++);
    ASSERT_EQ(table.Find(key), value);
  }
  EXPECT_EQ(count, kCount);
  EXPECT_FALSE(table.Find(name(kCount)));
}

}  // namespace
}  // namespace doppio
