# A standalone project that you can copy. It uses an installed twinrank, or fetches twinrank from
# TWINRANK_GIT_URL if that is set.

cmake_minimum_required(VERSION 3.25)
project(twinrank-examples LANGUAGES CXX)

if(TWINRANK_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(twinrank GIT_REPOSITORY ${TWINRANK_GIT_URL} GIT_TAG origin/HEAD)
  FetchContent_MakeAvailable(twinrank)
else()
  find_package(twinrank 0.2 REQUIRED)
endif()

add_executable(ring-matmul ring_matmul.cpp)
target_link_libraries(ring-matmul PRIVATE twinrank::simulate twinrank::validate)
