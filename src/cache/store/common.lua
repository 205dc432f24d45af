-- Shared by the scripts that read or write entries. KEYS[1] is the shard's epoch.
-- `format.rs` describes the layout of an entry.

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function outlive(key, ms)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, ms) end
end

local known_stamps = {}

local function stamps_hold(stamps)
  local at = 1
  while at <= #stamps do
    local suffix, stamp
    suffix, stamp, at = struct.unpack('Bc0Bc0', stamps, at)
    if known_stamps[suffix] == nil then
      known_stamps[suffix] = redis.call('GET', KEYS[1] .. suffix)
    end
    if known_stamps[suffix] ~= stamp then return false end
  end
  return true
end

local function parse(entry, epoch, now)
  local written_in, _, at = struct.unpack('Bc0B', entry)
  local records, is_whole = {}, written_in == epoch
  while written_in == epoch and at <= #entry do
    local stored_at, fresh, kept, variant, stamps, size, body_at =
      struct.unpack('>dddI2c0I2c0I4', entry, at)
    local after = body_at + size
    if after <= #entry + 1 and now < stored_at + kept and stamps_hold(stamps) then
      records[#records + 1] = {
        from = at, to = after - 1, variant = variant, is_stamped = stamps ~= '',
        is_fresh = now < stored_at + fresh, left = stored_at + kept - now,
      }
    else
      is_whole = false
    end
    at = after
  end
  return records, is_whole
end

-- Where the entry's valid records lie, and whether that is all of them. Damage makes a miss.
local function valid_records(entry, epoch, now)
  if not entry or not epoch then return {}, false end
  local ok, records, is_whole = pcall(parse, entry, epoch, now)
  if ok then return records, is_whole end
  return {}, false
end

-- The entry without its invalid records, or false.
local function valid_entry(entry, epoch, now)
  local records, is_whole = valid_records(entry, epoch, now)
  if is_whole then return entry end
  if #records == 0 then return false end
  local parts = { string.sub(entry, 1, #epoch + 2) }
  for i, record in ipairs(records) do
    parts[i + 1] = string.sub(entry, record.from, record.to)
  end
  return table.concat(parts)
end

