-- KEYS: those of the prelude. ARGV: none
-- Reply: the queue's depth, and the names of its groups

return { depth(read_tail()) }
