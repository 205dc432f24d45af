-- Runs Redis scripts on Lua 5.4, and converts values as Dragonfly does.
--
-- It reads `EVAL` commands on stdin. What it writes is a letter, a length, a line feed and RESP:
-- `C` for a command, whose reply it then reads, and `R` for the script's reply.

local function read()
  local line = io.read('l') or os.exit()
  local kind, text = line:sub(1, 1), line:sub(2, -2)
  if kind == '+' then return { ok = text } end
  if kind == '-' then return { err = text } end
  local number = math.tointeger(tonumber(text))
  if kind == ':' then return number end
  if number < 0 then return false end
  if kind == '$' then return io.read(number + 2):sub(1, -3) end
  local list = {}
  for index = 1, number do list[index] = read() end
  return list
end

local function narrowed(text)
  local number = tonumber(text) or text == 'inf' and math.huge or text == '-inf' and -math.huge
  return number and (math.tointeger(number) or number)
end

local function encoded(value)
  if math.type(value) == 'float' then value = ('%.17g'):format(value) end
  if type(value) == 'string' then return '$' .. #value .. '\r\n' .. value .. '\r\n' end
  if not value then return '$-1\r\n' end
  if type(value) ~= 'table' then return ':' .. (value == true and 1 or value) .. '\r\n' end
  if value.err or value.ok then return (value.err and '-' or '+') .. (value.err or value.ok) .. '\r\n' end
  local items = {}
  for index, item in ipairs(value) do items[index] = encoded(item) end
  return '*' .. #items .. '\r\n' .. table.concat(items)
end

local function write(letter, value)
  local bytes = encoded(value)
  io.write(letter, #bytes, '\n', bytes):flush()
end

local function send(...)
  local words, has_scores = table.pack(...), false
  for index = 1, words.n do
    local word = words[index]
    assert(type(word) == 'string' or type(word) == 'number', 'a command takes only strings and numbers')
    words[index] = math.type(word) == 'float' and ('%.17g'):format(word) or tostring(word)
    has_scores = has_scores or word == 'WITHSCORES'
  end
  write('C', words)
  local name, reply = words[1]:upper(), read()
  -- Scores and times are numbers there.
  if type(reply) ~= 'table' then return (name == 'ZSCORE' or name == 'ZINCRBY') and narrowed(reply) or reply end
  for index, item in ipairs(reply) do
    if name == 'TIME' or name == 'ZMSCORE' or has_scores and index % 2 == 0 then reply[index] = narrowed(item) end
  end
  return reply
end

local struct = {}

function struct.pack(format, ...)
  local values, order, pieces = { ... }, '<', {}
  for code, size in format:gmatch('(%S)(%d*)') do
    local value = values[#pieces + 1]
    if code == '<' or code == '>' then
      order = code
    elseif code == 'c' then
      pieces[#pieces + 1] = size == '0' and value .. '' or value:sub(1, tonumber(size))
    else
      pieces[#pieces + 1] = string.pack(order .. code .. size, code == 'd' and value or value // 1)
    end
  end
  return table.concat(pieces)
end

function struct.unpack(format, bytes, at)
  local values, order = {}, '<'
  for code, size in format:gmatch('(%S)(%d*)') do
    if code == '<' or code == '>' then
      order = code
    else
      if code == 'c' and size == '0' then size = math.tointeger(table.remove(values)) end
      local value
      value, at = string.unpack(order .. code .. size, bytes, at)
      values[#values + 1] = code == 'c' and value or value + 0.0
    end
  end
  values[#values + 1] = at
  return table.unpack(values)
end

local json = require('cjson')

local function with_integers(value)
  if type(value) == 'number' then return narrowed(value) end
  if type(value) == 'table' then
    for key, item in pairs(value) do value[key] = with_integers(item) end
  end
  return value
end

local globals = setmetatable({
  struct = struct,
  unpack = table.unpack,
  cjson = { encode = json.encode, decode = function(text) return with_integers(json.decode(text)) end },
  redis = {
    pcall = send,
    call = function(...)
      local reply = send(...)
      if type(reply) == 'table' and reply.err then error(reply) end
      return reply
    end,
    error_reply = function(text) return { err = text } end,
  },
}, { __index = _G })

local scripts = {}
while true do
  local words = read()
  local source, key_count = words[2], tonumber(words[3])
  globals.KEYS = table.move(words, 4, 3 + key_count, 1, {})
  globals.ARGV = table.move(words, 4 + key_count, #words, 1, {})
  scripts[source] = scripts[source] or assert(load(source, '@user_script', 't', globals))
  local is_done, reply = pcall(scripts[source])
  if not is_done and type(reply) ~= 'table' then
    local number, lines = tonumber(reply:match('user_script:(%d+)')) or 1, source:gmatch('[^\n]*')
    for _ = 2, number do lines() end
    reply = { err = ('ERR Error running script %s: %s in: %s'):format(source:match('[^\n]*'), reply, lines()) }
  end
  write('R', reply)
end
