<mujoco model="three-joint-arm">
  <compiler angle="radian"/>
  <option timestep="0.005"/>
  <default>
    <joint axis="0 1 0" damping="0.2" armature="0.02"/>
    <geom type="capsule" size="0.03"/>
    <motor ctrlrange="-20 20"/>
  </default>
  <worldbody>
    <body name="turret" pos="0 0 0.06">
      <joint name="pan" axis="0 0 1" range="-2.5 2.5"/>
      <geom name="turret" fromto="0 0 0 0 0 0.1"/>
      <body name="upper_arm" pos="0 0 0.1">
        <joint name="shoulder" range="-1.2 1.2"/>
        <geom name="upper_arm" fromto="0 0 0 0 0 0.35"/>
        <body name="forearm" pos="0 0 0.35">
          <joint name="elbow" range="-1.2 1"/>
          <geom name="forearm" fromto="0 0 0 0.3 0 0"/>
          <site name="hand" pos="0.3 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="pan" joint="pan"/>
    <motor name="shoulder" joint="shoulder"/>
    <motor name="elbow" joint="elbow"/>
  </actuator>
</mujoco>
