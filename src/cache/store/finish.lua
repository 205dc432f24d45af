-- Ends a ticket, and stores a record unless an invalidation came first.
-- KEYS: the epoch, the purge log, the key's fills, the entry, then the record's stamps
-- ARGV: token, the flight that the ticket leads or '', mode, channel, message,
--       and for a mode that stores: fresh ms, kept ms, variant, body
--   release  stores nothing
--   share    stores nothing, and deletes the entry if the ticket holds
--   fill     stores if the ticket holds
--   write    voids all the key's tickets; stores if its own held, and else deletes the entry
--   set      voids all the key's tickets and stores; it has none of its own
-- Reply: {1 if the ticket held, 1 if copies of the entry are now out of date}

local MAX_VARIANTS, MAX_ENTRY_SIZE = 16, 4 * 1024 * 1024
local log, fills, entry_key = KEYS[2], KEYS[3], KEYS[4]
local token, flight, mode = ARGV[1], ARGV[2], ARGV[3]
local epoch = redis.call('GET', KEYS[1])
local ticket = redis.call('HGET', fills, 't' .. token)

local function suffix_of(key)
  return string.sub(key, #KEYS[1] + 1)
end

local function ticket_holds()
  if not ticket then return false end
  local position, issued_in = struct.unpack('>dBc0', ticket)
  if issued_in ~= epoch then return false end
  if #KEYS == 4 then return true end
  -- A log that was trimmed or evicted since cannot vouch for any tag.
  local oldest = tonumber(redis.call('ZRANGE', log, 0, 0, 'WITHSCORES')[2])
  if not oldest or oldest > position then return false end
  for i = 5, #KEYS do
    if (tonumber(redis.call('ZSCORE', log, suffix_of(KEYS[i]))) or 0) > position then return false end
  end
  return true
end

-- Says whether a fresh record gave way. Its first write is a SET, which a full server refuses.
local function store(fresh, kept, variant, body)
  local now = now_ms()
  local old = redis.call('MGET', entry_key)[1]
  local old_records = valid_records(old, epoch, now)

  local stamps, values = {}, {}
  for i = 5, #KEYS do values[i] = redis.call('GET', KEYS[i]) end
  for i = 5, #KEYS do
    if not values[i] then redis.call('SET', KEYS[i], token, 'PX', kept) end
    local suffix, stamp = suffix_of(KEYS[i]), values[i] or token
    stamps[i - 4] = struct.pack('Bc0Bc0', #suffix, suffix, #stamp, stamp)
  end
  stamps = table.concat(stamps)
  if not epoch then
    epoch = token
    redis.call('SET', KEYS[1], epoch, 'PX', kept)
  end

  local head = struct.pack('>dddI2', now, fresh, kept, #variant) .. variant
    .. struct.pack('>I2', #stamps) .. stamps .. struct.pack('>I4', #body)
  local parts, size, ttl = { '', head, body }, #body, kept
  local is_stamped, displaced = stamps ~= '', false
  for _, record in ipairs(old_records) do
    local grown = size + record.to - record.from
    if record.variant == variant then
      displaced = displaced or record.is_fresh
    elseif #parts - 2 < MAX_VARIANTS and grown <= MAX_ENTRY_SIZE then
      parts[#parts + 1] = string.sub(old, record.from, record.to)
      size, ttl, is_stamped = grown, math.max(ttl, record.left), is_stamped or record.is_stamped
    end
  end
  parts[1] = struct.pack('Bc0B', #epoch, epoch, is_stamped and 1 or 0)
  redis.call('SET', entry_key, table.concat(parts), 'PX', ttl)

  outlive(KEYS[1], kept)
  for i = 5, #KEYS do outlive(KEYS[i], kept) end
  return displaced
end

local holds = mode == 'set' or ticket_holds()
local outdated = false
if holds and mode == 'share' then
  outdated = redis.call('DEL', entry_key) == 1
elseif holds and mode ~= 'release' then
  outdated = store(tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8], ARGV[9])
end

if mode == 'write' or mode == 'set' then
  redis.call('DEL', fills)
  if not holds then redis.call('DEL', entry_key) end
  outdated = true
elseif ticket then
  -- Whoever takes a flight over voids this ticket, so the flight is still its own.
  redis.call('HDEL', fills, 't' .. token, 'l' .. flight)
end
if outdated then redis.call('PUBLISH', ARGV[4], ARGV[5]) end
return { holds and 1 or 0, outdated and 1 or 0 }
