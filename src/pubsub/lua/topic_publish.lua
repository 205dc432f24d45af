-- Adds a message, drops the oldest ones beyond the bounds, and tells the subscribers.
-- KEYS: the history
-- ARGV: the time to live, the most messages to keep, the most bytes, the message; unless on a
--       Cluster, the channel for notices and the database
-- Reply: the message's ID
-- Includes: pubsub/lua/announce.lua, pubsub/lua/history.lua

local max_count, max_size, message = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]

-- When more are due, as after the bounds were lowered, the next calls drop the rest.
local MAX_DROPPED = 1024

local previous = id_and_size(last)
local id = math.max(read_clock(), previous + 1)

-- A server that is full or read-only refuses this write, before anybody hears of the message.
redis.call('HSET', key, 'format', '1')
-- The announcement comes next, so that a user who may not publish adds nothing.
local announcement = string.format('%016d%016d', last == 0 and 0 or previous, id) .. message
local refused = announce(true, key, announcement, ARGV[5], ARGV[6])
-- Repeating the command raises its refusal.
if refused then redis.call(refused, key, announcement) end

last = last + 1
local size, dropped = tonumber(head[4]) + #message, {}
while first < last and (last - first >= max_count or size > max_size) and #dropped < 2 * MAX_DROPPED do
  local oldest_id, oldest_size = id_and_size(first)
  dropped[#dropped + 1] = 'm' .. digits(oldest_id)
  dropped[#dropped + 1] = index_field(first - 1)
  first, size = first + 1, size - oldest_size
end
if dropped[1] then
  redis.call('HDEL', key, unpack(dropped))
end
redis.call('HSET', key, 'first', digits(first), 'last', digits(last), 'size', digits(size),
  index_field(last), string.format('%d %d', id, #message), 'm' .. digits(id), message)
redis.call('PEXPIRE', key, ARGV[1])
return id
