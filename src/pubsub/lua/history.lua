-- Opens a topic's history, which is one hash:
--   format       1
--   first, last  the serial numbers of the oldest and the newest message, from 1
--   size         the bytes of all messages
--   i<serial>    'ID size'. The one before `first` stays, to tell whether a reader has missed any.
--                At serial 0 the ID is the time at which the history began.
--   m<ID>        the message
-- An ID is the time of publishing in microseconds, and is always above the one before.
-- KEYS: the history. Its name is also its channel.
-- ARGV: its time to live in milliseconds, or '' to store nothing; then the script's own
-- Reply: nil if the format is unknown
-- Includes: client/clock.lua, lua/common.lua
-- Exports: key, index_field, id_and_size, first_after, head, first, last

key = KEYS[1]

function index_field(serial)
  return string.format('i%d', serial)
end

function id_and_size(serial)
  local id, size = string.match(redis.call('HGET', key, index_field(serial)), '(%d+) (%d+)')
  return tonumber(id), tonumber(size)
end

-- The serial of the first message with a higher ID. Most readers are up to date, and need no search.
function first_after(id)
  local low, high = first, last + 1
  if first > last or id_and_size(last) <= id then
    return high
  end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if id_and_size(middle) > id then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- An empty history is stored too, so that a subscriber can tell later whether it was lost.
local kind = redis.call('TYPE', key).ok
if kind == 'none' and ARGV[1] ~= '' then
  local began = digits(read_clock())
  redis.call('HSET', key, 'format', '1', 'first', '1', 'last', '0', 'size', '0', 'i0', began .. ' 0')
  redis.call('PEXPIRE', key, ARGV[1])
elseif kind ~= 'hash' and kind ~= 'none' then
  return false
end
head = kind == 'none' and ARGV[1] == '' and { '1', '1', '0', '0' }
  or redis.call('HMGET', key, 'format', 'first', 'last', 'size')
if head[1] ~= '1' then
  return false
end
first, last = tonumber(head[2]), tonumber(head[3])
