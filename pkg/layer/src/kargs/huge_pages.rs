//! `hugepagesz=`, `hugepages=` and `default_hugepagesz=`, as Linux's `mm/hugetlb.c` reads them.
//! A count belongs to the size before it.

use std::collections::BTreeMap;

use super::argument::{Argument, split_digits};

const UNITS: [&str; 7] = ["", "K", "M", "G", "T", "P", "E"];
/// The page sizes of Linux's architectures as powers of two, the most used first.
const COMMON_SIZES: [u32; 9] = [21, 30, 29, 25, 16, 34, 24, 20, 31];

/// The pages that the kernel reserves. A count is a number, or a list such as `0:4,1:8` with a
/// number for each NUMA node. A count of zero is `None`.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct HugePages {
    default: Option<Size>,
    /// A count before any size, which is for the architecture's default size.
    bare_count: Option<String>,
    counts: BTreeMap<Size, Option<String>>,
}

/// A page size, as a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Size(u32);

/// The state of the kernel's parser.
#[derive(Default)]
struct Parser {
    pages: HugePages,
    current: Option<Size>,
    /// The value of `current` when the last count was taken.
    counted: Option<Option<Size>>,
    after_bad_size: bool,
}

impl HugePages {
    /// Parses `members` as the kernel does. Also returns those that the kernel ignores.
    pub(super) fn read(members: &[Argument]) -> (Self, Vec<Argument>) {
        let mut parser = Parser::default();
        let ignored = members.iter().filter(|member| !parser.accept(member)).cloned().collect();
        (parser.pages, ignored)
    }

    /// These pages, and the base's pages of other sizes.
    pub(super) fn over(mut self, base: Self) -> Self {
        self.default = self.default.or(base.default);
        if self.counts.values().all(Option::is_none) {
            self.bare_count = self.bare_count.or(base.bare_count);
        }
        for (size, count) in base.counts {
            self.counts.entry(size).or_insert(count);
        }
        self.resolve_bare_count();
        self
    }

    fn resolve_bare_count(&mut self) {
        if let Some(default) = self.default
            && let Some(count) = self.bare_count.take()
        {
            self.counts.insert(default, Some(count));
        }
    }

    /// Spells each pair so that bootc keeps both of its arguments or replaces both.
    ///
    /// The number of leading zeros in a count identifies its size. With several sizes, each size
    /// also gets its count as a suffix, as in `2Mx512`. The kernel stops reading after the unit.
    pub(super) fn spell(&self) -> Vec<Argument> {
        let mut spelled = Vec::new();
        spelled.extend(self.default.map(|size| format!("default_hugepagesz={size}")));
        spelled.extend(self.bare_count.iter().map(|count| format!("hugepages={count}")));
        let is_mixed = self.counts.len() + usize::from(self.bare_count.is_some()) > 1;
        // A bare count must stay first, so every pair is replaced when it changes.
        let bare = self.bare_count.as_ref().map(|count| format!("+{count}")).unwrap_or_default();
        for (&size, count) in &self.counts {
            if count.is_none() && self.default == Some(size) {
                continue;
            }
            spelled.push(match is_mixed {
                true => format!("hugepagesz={size}x{}{bare}", count.as_deref().unwrap_or("0")),
                false => format!("hugepagesz={size}"),
            });
            let zeros = "0".repeat(1 + 2 * size.rank() + usize::from(is_mixed));
            spelled.extend(count.iter().map(|count| format!("hugepages={zeros}{count}{bare}")));
        }
        spelled.into_iter().map(Argument::new).collect()
    }
}

impl Parser {
    /// Returns whether the kernel acts on `argument`.
    fn accept(&mut self, argument: &Argument) -> bool {
        let value = argument.value().unwrap_or_default();
        if argument.key() == "hugepages" {
            return !std::mem::take(&mut self.after_bad_size) && self.accept_count(value);
        }
        let is_accepted = Size::parse(value).is_some_and(|size| match argument.key() {
            "hugepagesz" => self.accept_size(size),
            _ => self.accept_default(size),
        });
        self.after_bad_size = !is_accepted;
        is_accepted
    }

    fn accept_count(&mut self, value: &str) -> bool {
        let Some(count) = parse_count(value) else { return false };
        if self.counted.replace(self.current) == Some(self.current) {
            return false;
        }
        let count = (count != "0").then_some(count);
        match self.current {
            Some(size) => *self.pages.counts.entry(size).or_default() = count,
            None => self.pages.bare_count = count,
        }
        true
    }

    fn accept_size(&mut self, size: Size) -> bool {
        let is_free = |count: &Option<String>| count.is_none() && self.pages.default == Some(size);
        if !self.pages.counts.get(&size).is_none_or(is_free) {
            return false;
        }
        self.pages.counts.entry(size).or_default();
        self.current = Some(size);
        true
    }

    fn accept_default(&mut self, size: Size) -> bool {
        if self.pages.default.is_some() {
            return false;
        }
        if !self.pages.counts.contains_key(&size) {
            self.accept_size(size);
        }
        self.pages.default = Some(size);
        self.pages.resolve_bare_count();
        true
    }
}

impl Size {
    /// Follows the kernel's `memparse`: a number as in C, a unit, and anything after that.
    fn parse(text: &str) -> Option<Self> {
        let (text, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(hex) => (hex, 16),
            None => (text, if text.starts_with('0') { 8 } else { 10 }),
        };
        let (digits, rest) = split_digits(text, radix);
        let number = u64::from_str_radix(digits, radix).ok()?;
        let unit = rest.get(..1).unwrap_or_default().to_ascii_uppercase();
        let unit = UNITS.iter().position(|known| *known == unit).unwrap_or(0);
        let bytes = number.checked_mul(1 << (10 * unit))?;
        // No architecture has huge pages below 8 KiB.
        (bytes.is_power_of_two() && bytes >= 8 << 10).then(|| Self(bytes.ilog2()))
    }

    /// A number that no other size has, and that is small for the common sizes.
    fn rank(self) -> usize {
        let common = COMMON_SIZES.iter().position(|&size| size == self.0);
        common.unwrap_or(self.0 as usize)
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", 1 << (self.0 % 10), UNITS[self.0 as usize / 10])
    }
}

/// A count without leading zeros, and without the text after it that the kernel ignores.
fn parse_count(text: &str) -> Option<String> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = split_digits(text, 10);
        Some((digits.parse().ok()?, rest))
    }
    let (first, rest) = number(text)?;
    if !rest.starts_with(':') {
        return Some(first.to_string());
    }
    let (mut nodes, mut pending) = (Vec::new(), text);
    while !pending.is_empty() {
        let (node, rest) = number(pending)?;
        let (count, rest) = number(rest.strip_prefix(':')?)?;
        nodes.push(format!("{node}:{count}"));
        pending = rest.strip_prefix(',').unwrap_or_default();
    }
    Some(nodes.join(","))
}
