-- A key's record: `phase:epoch:ends:period:streak:tenths`.
--   phase   closed, open, probing, forced_open or forced_closed
--   epoch   another number after each change of phase, and 0 before the first
--   ends    when the open period or the probe's lease ends, and `period` how long that is, in ms
--   streak  the Unix microsecond of each failure since the last success, separated by commas
--   tenths  `start/calls/failures` for each tenth of the rate's window, separated by commas
-- Includes: lua/common.lua
-- Exports: read_record, record_text

local PHASES = { closed = true, open = true, probing = true, forced_open = true, forced_closed = true }

-- Nil if the key holds something else.
function read_record(key)
  local text = redis.pcall('GET', key) or 'closed:0:0:0::'
  if type(text) == 'table' then
    if string.find(text.err, 'WRONGTYPE', 1, true) then return nil end
    error(text)
  end
  local phase, epoch, ends, period, streak, tenths =
    string.match(text, '^([%l_]+):(%d+):(%d+):(%d+):([%d,]*):([%d,/]*)$')
  if not PHASES[phase or ''] then return nil end
  local record = {
    phase = phase, epoch = tonumber(epoch), ends = tonumber(ends), period = tonumber(period),
    streak = {}, tenths = {}, text = text,
  }
  for at in string.gmatch(streak, '%d+') do record.streak[#record.streak + 1] = tonumber(at) end
  for start, calls, failures in string.gmatch(tenths, '(%d+)/(%d+)/(%d+)') do
    record.tenths[#record.tenths + 1] = { tonumber(start), tonumber(calls), tonumber(failures) }
  end
  return record
end

function record_text(record)
  local streak, tenths = {}, {}
  for i, at in ipairs(record.streak) do streak[i] = digits(at) end
  for i, tenth in ipairs(record.tenths) do tenths[i] = string.format('%d/%d/%d', tenth[1], tenth[2], tenth[3]) end
  return string.format('%s:%d:%d:%d:%s:%s', record.phase, record.epoch, record.ends, record.period,
    table.concat(streak, ','), table.concat(tenths, ','))
end
