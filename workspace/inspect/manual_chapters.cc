#include "doppio/workspace/inspect/manual_chapters.h"

#include "doppio/core/internal/operator_kind.h"
#include "doppio/workspace/operators/builtin_families.h"

namespace doppio {
namespace {

// Its place in BuiltinFamilies, or their number if it is in none.
size_t FamilyIndex(std::string_view type) {
  static const auto& registries = *[] {
    auto* each = new std::vector<Registry>(BuiltinFamilies().size());
    for (size_t i = 0; i < each->size(); ++i)
      BuiltinFamilies()[i].add((*each)[i]);
    return each;
  }();
  size_t i = 0;
  while (i < registries.size() && !registries[i].Find(type)) ++i;
  return i;
}

// Those with examples of their own are not marked GradientOf.
bool IsGradientOperator(const Registry& registry, const Schema& schema) {
  constexpr std::string_view kSuffix = "Gradient";
  const std::string_view name = schema.name;
  return !schema.gradient_of.empty() ||
         schema.doc.starts_with("The gradient of ") ||
         (name.ends_with(kSuffix) &&
          registry.Find(name.substr(0, name.size() - kSuffix.size())));
}

}  // namespace

std::vector<ManualChapter> ManualChapters(const Registry& registry) {
  const size_t families = BuiltinFamilies().size();
  const size_t gradients = families, internal = families + 1,
               plugins = families + 2;
  std::vector<ManualChapter> chapters(plugins + 1);
  for (size_t i = 0; i < families; ++i) {
    chapters[i] = {BuiltinFamilies()[i].name, BuiltinFamilies()[i].title};
  }
  chapters[gradients] = {"gradients", "Gradient operators",
                         "Doppio writes these into backward passes, so you "
                         "seldom name one yourself. "};
  chapters[internal] = {"internal", "Internal operators",
                        "These are what optimised nets run, so they show in "
                        "profiles. A net cannot name them. "};
  chapters[plugins] = {"plugins", "Operators of plugins"};

  for (const OperatorKind* kind : registry.Kinds()) {
    size_t chapter = FamilyIndex(kind->schema.name);
    if (kind->schema.is_internal) {
      chapter = internal;
    } else if (chapter == families) {
      chapter = plugins;
    } else if (IsGradientOperator(registry, kind->schema)) {
      chapter = gradients;
    }
    chapters[chapter].operators.push_back(kind);
  }
  std::erase_if(chapters, [](const ManualChapter& chapter) {
    return chapter.operators.empty();
  });
  return chapters;
}

const char* FamilyOf(std::string_view type) {
  const size_t i = FamilyIndex(type);
  return i < BuiltinFamilies().size() ? BuiltinFamilies()[i].name : "plugins";
}

}  // namespace doppio
