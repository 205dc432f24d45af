-- An outbox's turn, and the figures of all the queue's outboxes.
--
-- One relay at a time has the turn. Its receipt names the rows whose jobs are in the queue, and that
-- may still be in the table.
--
-- KEYS: the outbox's
-- ARGV: the outbox's name, the relay's token
-- Includes: queue/lua/shared/queue.lua
-- Exports: turn_key, token, holder, count_rows

local figures, name
turn_key, figures = next_keys(2)
name, token = next_arguments(2)
holder = redis.call('HGET', turn_key, 'relay')

function count_rows(outcome, rows)
  redis.pcall('HINCRBY', figures, outcome .. ':' .. name, digits(rows))
  redis.pcall('HSET', figures, 'at:' .. name, digits(now))
  redis.pcall('PEXPIRE', figures, '2592000000')
end
