//! The app's output, kept until the host has read it. Writing never waits for the host.

use std::collections::VecDeque;

use hearth_protocol::guest::Output;

const MOST_UNREAD_BYTES: usize = 4 << 20;
/// For one reply. A longer line is cut there.
const MOST_REPLY_BYTES: usize = 128 << 10;
const TAIL_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Backlog {
    unread: VecDeque<u8>,
    /// The offset of the first byte of `unread` in all the output.
    start: u64,
    /// The offset up to which the host has read, or does not care.
    acknowledged: u64,
    tail: VecDeque<u8>,
}

impl Backlog {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.unread.extend(bytes);
        self.forget(self.unread.len().saturating_sub(MOST_UNREAD_BYTES));
    }

    /// The end of the output, whether it was read or not.
    pub(super) fn tail(&mut self) -> String {
        String::from_utf8_lossy(self.tail.make_contiguous()).into_owned()
    }

    pub(super) fn acknowledge(&mut self, offset: u64) {
        self.acknowledged =
            self.acknowledged.max(offset.min(self.start + self.unread.len() as u64));
        self.forget(self.acknowledged.saturating_sub(self.start) as usize);
    }

    pub(super) fn peek(&self, whole_lines_only: bool) -> Output {
        let mut bytes: Vec<_> = self.unread.iter().take(MOST_REPLY_BYTES).copied().collect();
        let is_full = bytes.len() == MOST_REPLY_BYTES;
        match bytes.iter().rposition(|&byte| byte == b'\n') {
            Some(last) if whole_lines_only || is_full => bytes.truncate(last + 1),
            None if whole_lines_only && !is_full => bytes.clear(),
            _ => {}
        }
        let (next, dropped) = (self.start + bytes.len() as u64, self.start - self.acknowledged);
        Output { text: String::from_utf8_lossy(&bytes).into_owned(), next, dropped }
    }

    fn forget(&mut self, count: usize) {
        self.unread.drain(..count);
        self.start += count as u64;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn all_that_is_written_is_read_once_and_in_whole_lines(writes: Vec<String>) {
            let (mut backlog, mut read) = (Backlog::default(), String::new());
            for write in &writes {
                // In two halves, which may split a character.
                for half in write.replace('a', "\n").as_bytes().chunks(write.len() / 2 + 1) {
                    backlog.push(half);
                    let Output { text, next, dropped } = backlog.peek(true);
                    prop_assert!(dropped == 0 && (text.is_empty() || text.ends_with('\n')));
                    backlog.acknowledge(next);
                    read += &text;
                }
            }
            prop_assert_eq!(read + &backlog.peek(false).text, writes.concat().replace('a', "\n"));
        }
    }

    #[test]
    fn what_does_not_fit_is_counted() {
        let mut backlog = Backlog::default();
        backlog.push(&vec![b'x'; MOST_UNREAD_BYTES + 7]);
        let first = backlog.peek(true);
        backlog.acknowledge(first.next);
        assert_eq!(
            (first.dropped, first.text.len(), backlog.peek(true).dropped),
            (7, MOST_REPLY_BYTES, 0)
        );
    }
}
