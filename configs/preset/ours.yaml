# @package _global_
# The defaults of every other group and setting.
{}
