mod by_hand;
mod format;
