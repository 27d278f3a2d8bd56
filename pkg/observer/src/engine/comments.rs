//! Finds the comments of a YAML text, so that an edit can keep them.

/// Each comment, from its `#`, with the number of its line, counted from 0.
pub(super) fn find(text: &str) -> Vec<(usize, &str)> {
    let (mut scanner, mut comments) = (Scanner::default(), Vec::new());
    for (number, line) in text.split(['\n', '\r']).enumerate() {
        comments.extend(scanner.comment_of(line).map(|comment| (number, comment)));
    }
    comments
}

/// The comments as lines of their own.
pub(super) fn as_lines(comments: &[(usize, &str)], indent: usize) -> String {
    comments.iter().map(|(_, comment)| format!("{}{comment}\n", " ".repeat(indent))).collect()
}

#[derive(Default)]
struct Scanner {
    /// The quote that opened the string that is being read.
    quote: Option<char>,
    /// How many `[` and `{` are open.
    depth: usize,
    block: Option<Block>,
}

/// A scalar that `|` or `>` opened.
struct Block {
    /// The least indentation of its lines.
    indent: usize,
    has_text: bool,
}

impl Scanner {
    fn comment_of<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        let indent = line.len() - line.trim_start_matches(' ').len();
        if line.trim().is_empty() {
            return None;
        }
        if let Some(block) = self.block.take().filter(|block| indent >= block.indent) {
            let indent = if block.has_text { block.indent } else { indent };
            self.block = Some(Block { indent, has_text: true });
            return None;
        }
        // Quotes and brackets count only at the start of a value, which is not so in `it's`.
        let (mut is_in_word, mut is_in_property, mut previous) = (false, false, ' ');
        let mut characters = line.char_indices().peekable();
        while let Some((at, character)) = characters.next() {
            let is_before_gap = characters.peek().is_none_or(|(_, next)| next.is_whitespace());
            match (self.quote, character) {
                (Some('"'), '\\') => drop(characters.next()),
                (Some(quote), _) if character == quote => self.quote = None,
                (Some(_), _) => {}
                (_, '#') if previous.is_whitespace() => return Some(&line[at..]),
                (_, ' ' | '\t') => is_in_property = false,
                (_, ']' | '}') if self.depth > 0 => self.depth -= 1,
                (_, ',') if self.depth > 0 => is_in_word = false,
                (_, ':') if is_before_gap || !is_in_word => is_in_word = false,
                _ if is_in_word || is_in_property => {}
                (_, '-' | '?') if is_before_gap => {}
                (_, '&' | '!') => is_in_property = true,
                (_, '"' | '\'') => self.quote = Some(character),
                (_, '[' | '{') => self.depth += 1,
                (_, '|' | '>') => self.block = Some(Block { indent: indent + 1, has_text: false }),
                _ => is_in_word = true,
            }
            previous = character;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hash_in_a_string_is_no_comment() {
        let text = r#"# one
a: it's x#no # two
b: &x "\" #no
  #no" # three
c: | # four
    #no
    '
  # five
d: {e: ['a'' #no', "b"], "f":"g #no"} # six
"#;
        let found = Vec::from_iter(super::find(text).into_iter().map(|(_, comment)| comment));
        assert_eq!(found, ["# one", "# two", "# three", "# four", "# five", "# six"]);
    }
}
