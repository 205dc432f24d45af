-- Counts the backlog.
-- KEYS: the queue's
-- ARGV: none
-- Reply: the queue's depth, and the names of its groups
-- Includes: queue/lua/shared/queue.lua

local groups = groups_of(stream)
return { depth(read_tail(groups), groups) }
