-- A shortcut through decide.lua for the usual batch: checks of distinct keys against one token bucket
-- without a block period, which ARGV[3] announces. It builds no counters, and leaves anything
-- unusual to the rest of the script before it has written.
local values = redis.call('MGET', unpack(KEYS))
local pack, unpack_at = struct.pack, struct.unpack

local function debts_of_all()
  local debts = {}
  for i = 1, #KEYS do
    debts[i] = debt_of(values[i])
    if not debts[i] then return nil end
  end
  return debts
end

local debts = ARGV[3] and debts_of_all()
if debts then
  local _, capacity, window, interval = unpack_at('<c1ddd', ARGV[1])
  local reply = { pack('<d', now) }
  for i = 1, #debts do
    local cost, copies = unpack_at('<dd', ARGV[2], 21 * i - 19)
    local debt = debts[i]
    local room = max(capacity - ceil(debt / interval), 0)
    local admitted = room >= cost * copies and copies or floor(room / cost)
    if admitted > 0 then
      room, debt = room - admitted * cost, debt + admitted * cost * interval
      store_debt(KEYS[i], debts[i], debt, window)
    end
    local more_in, fits_in = ceil((debt - (capacity - room - 1) * interval) / 1e6), 0
    if admitted < copies then fits_in = ceil((debt - (capacity - cost) * interval) / 1e6) end
    reply[i + 1] = pack('<dddddd', admitted, 0, room, more_in, fits_in, 0)
  end
  return table.concat(reply)
end
