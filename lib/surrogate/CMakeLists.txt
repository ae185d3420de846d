target_sources(cohort PRIVATE
  activation.cpp
  dense_engine.cpp
  dense_model.cpp
  fields.cpp
  json_object.cpp
  model_engine.cpp
  model_kinds.cpp
  packed_layer.cpp
  predictor.cpp
  predictor_state.cpp
  publish.cpp
  recipe.cpp
  saves.cpp
  scaler.cpp
  trainer.cpp
  trainer_state.cpp)
